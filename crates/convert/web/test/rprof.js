// The executable, whose report is the reference for every number.

import { execSync } from "node:child_process";

export function run(line) {
  return execSync(line, { encoding: "utf8", stdio: "pipe" });
}

export function reportJson(flags) {
  return JSON.parse(run(`rprof report --json --percent-limit 0 ${flags}`));
}

/** The self and total weight of each function. */
export function report(flags) {
  return byName(reportJson(flags).rows.map((row) => [row.function, row.self[0], row.total[0]]));
}

/** Functions of one name, as libc and the vDSO have, are added up. */
export function byName(rows) {
  const sums = new Map();
  for (const [name, ...costs] of rows.filter(([, , total]) => total > 0))
    sums.set(
      name,
      costs.map((cost, index) => cost + (sums.get(name)?.[index] ?? 0)),
    );
  return Object.fromEntries(sums);
}

/** Returns the file that a command such as `convert --html varied` writes. */
export function exported(command) {
  const file = command.replace(/\W+/g, "-") + (command.includes("--html") ? ".html" : ".svg");
  run(`test -e ${file} || rprof ${command} -o ${file}`);
  return file;
}
