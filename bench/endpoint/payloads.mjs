// Deterministic generators of large payloads for the scripted model.

/** Returns exactly `size` characters of source code, including quotes, tabs and newlines that JSON must escape. */
export function generateSourceFile(size) {
  let text = '';
  for (let i = 0; text.length < size; i++) text += `export function step${i}(row) {\n\treturn row["café"] + ${i};\n}\n`;
  return text.slice(0, size);
}

/** Returns an object that serializes to approximately `size` characters of JSON. */
export function generateReport(size) {
  const rows = [];
  let jsonLength = 0;
  while (jsonLength < size) {
    const id = rows.length;
    const row = {
      id,
      title: `Finding ${id}: "café" is misspelt`,
      score: (id % 97) / 8,
      open: id % 3 > 0,
      tags: ['text', `t${id % 7}`],
    };
    rows.push(row);
    jsonLength += JSON.stringify(row).length + 1;
  }
  return { rows };
}
