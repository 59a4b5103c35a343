// Renders the overhead suite's CPU time ratios as an SVG bar chart.
const WIDTH = 720;
const MARGIN_LEFT = 84;
const MARGIN_RIGHT = 64;
const MARGIN_TOP = 84;
const BAR_HEIGHT = 15;
const ROW_HEIGHT = 46;
const SERIES_LABELS = { cpu: 'all threads', main: 'the JavaScript thread' };

// An opaque background keeps the chart readable when the page's theme differs from the system theme.
const STYLE = `
  text { font: 13px system-ui, sans-serif; fill: #1f2328 }
  .title { font-size: 16px; font-weight: 600 }
  .page { fill: #fff } .cpu { fill: #0969da } .main { fill: #bf8700 } line { stroke: #59636e; stroke-dasharray: 3 3 }
  @media (prefers-color-scheme: dark) {
    text { fill: #e6edf3 }
    .page { fill: #0d1117 } .cpu { fill: #4493f8 } .main { fill: #d29922 } line { stroke: #9198a1 }
  }
`;

function renderLabel(x, y, text, anchor = 'start') {
  return `<text x="${x}" y="${y}" text-anchor="${anchor}">${text}</text>`;
}

function renderBar(series, x, y, width) {
  return `<rect class="${series}" x="${x}" y="${y}" width="${width}" height="${BAR_HEIGHT}" rx="2"/>`;
}

/** `rows` has one `{ name, cpu, main }` per workload: the best peer's CPU time divided by the product's. */
export function renderChart(rows) {
  const seriesNames = Object.keys(SERIES_LABELS);
  const maxRatio = Math.max(1, ...rows.flatMap((row) => seriesNames.map((series) => row[series])));
  const getBarWidth = (ratio) => Math.round((ratio / maxRatio) * (WIDTH - MARGIN_LEFT - MARGIN_RIGHT));
  const bottomY = MARGIN_TOP + rows.length * ROW_HEIGHT;
  const parityX = MARGIN_LEFT + getBarWidth(1);

  const legendElements = seriesNames.flatMap((series, seriesIndex) => {
    const x = MARGIN_LEFT + seriesIndex * 130;
    return [renderBar(series, x, 46, BAR_HEIGHT), renderLabel(x + BAR_HEIGHT + 6, 58, SERIES_LABELS[series])];
  });
  const rowElements = rows.flatMap((row, rowIndex) => {
    const rowY = MARGIN_TOP + rowIndex * ROW_HEIGHT;
    const bars = seriesNames.flatMap((series, seriesIndex) => {
      const y = rowY + seriesIndex * (BAR_HEIGHT + 2);
      const width = getBarWidth(row[series]);
      const label = `${row[series].toFixed(1)}×`;
      return [renderBar(series, MARGIN_LEFT, y, width), renderLabel(MARGIN_LEFT + width + 6, y + 12, label)];
    });
    return [renderLabel(MARGIN_LEFT - 10, rowY + BAR_HEIGHT + 5, row.name, 'end'), ...bars];
  });
  const title = 'SDK overhead: the best peer’s CPU time as a multiple of ours';
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${bottomY + 28}" width="${WIDTH}" role="img">`,
    `<title>${title}</title>`,
    `<style>${STYLE}</style>`,
    '<rect class="page" width="100%" height="100%" rx="6"/>',
    `<text class="title" x="${MARGIN_LEFT}" y="30">${title}</text>`,
    ...legendElements,
    `<line x1="${parityX}" x2="${parityX}" y1="${MARGIN_TOP - 8}" y2="${bottomY - 2}"/>`,
    renderLabel(parityX - 4, bottomY + 14, '1×: level with the best peer'),
    ...rowElements,
    '</svg>\n',
  ].join('\n');
}
