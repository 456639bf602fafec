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
  const rows = reportJson(flags).rows.filter((row) => row.total[0] > 0);
  return Object.fromEntries(rows.map((row) => [row.function, [row.self[0], row.total[0]]]));
}

/** Returns the file that a command such as `convert --html varied` writes. */
export function exported(command) {
  const file = command.replace(/\W+/g, "-") + (command.includes("--html") ? ".html" : ".svg");
  run(`test -e ${file} || rprof ${command} -o ${file}`);
  return file;
}
