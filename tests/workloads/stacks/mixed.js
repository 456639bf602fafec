// JavaScript that is called from C++ and calls it, compiled with no inlining.
function leaf(n) {
  return (n * n) % 7;
}

function middle(n) {
  return leaf(n) + leaf(n + 1);
}

function outer() {
  let sum = 0;
  for (let i = 0; i < 1e6; i++) sum += middle(i % 1000);
  return sum + JSON.stringify(new Array(1e4).fill(sum)).length;
}

while (process.cpuUsage().user < 700_000) outer();
