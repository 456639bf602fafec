// Calls among V8's bytecode handlers and builtins, some of which move the return address.
function sum(n, step) {
  let total = 0;
  for (let i = 0; i < n; i++) total = (total + i) | 0;
  return total + (step ?? 0);
}

function calls() {
  return sum(5) + sum.apply(null, [3, 1, 2]) + [1, 2].map(sum).length;
}

calls();
process._kill(process.pid, 5);
for (;;) calls();
