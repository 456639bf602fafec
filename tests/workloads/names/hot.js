function hot() {
  let sum = 0;
  for (let i = 0; i < 1e6; i++) sum = (sum * 31 + i) | 0;
  return sum;
}

while (process.cpuUsage().user < 300_000) hot();
