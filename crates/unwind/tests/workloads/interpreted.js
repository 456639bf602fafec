// Short-lived functions, which V8 interprets and then compiles.
function sum(n) {
  let total = 0;
  for (let i = 0; i < n; i++) total = (total + i) | 0;
  return total;
}

sum(1);
process._kill(process.pid, 5);
for (;;) sum(20);
