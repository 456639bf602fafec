// Closures, sorting, JSON and garbage.
function round(seed) {
  const rows = Array.from({ length: 50_000 }, (_, i) => ({ key: (i * seed) % 9973, text: `${i}` }));
  rows.sort((a, b) => a.key - b.key);
  return JSON.parse(JSON.stringify(rows)).filter((row) => /7$/.test(row.text)).length;
}

for (let seed = 1; seed <= 70; seed++) round(seed * 7919);
