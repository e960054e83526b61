// A line chart that is drawn at its container's width, so that its text keeps its size on a phone.
import {createElement, createSwatch} from './dom.js';

const MARGIN = {left: 64, right: 12, top: 10, bottom: 26};
const TICK_LABEL_WIDTH = 110;
const Y_TICK_COUNT = 4;
const MAX_MARKER_COUNT = 40;

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function computeTicks(low, high) {
  const minStep = (high - low || Math.abs(high) || 1) / Y_TICK_COUNT;
  const magnitude = 10 ** Math.floor(Math.log10(minStep));
  const step = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= minStep);
  const first = Math.floor(low / step);
  return Array.from({length: Math.max(Math.ceil(high / step) - first, 1) + 1}, (_, index) => (first + index) * step);
}

/** Draw `lines` ({label, color, values, isDashed}) over `points` ({x, label}, ascending). A null value is a gap. */
export function drawLineChart(container, points, lines, height) {
  const width = container.clientWidth;
  const finiteValues = lines.flatMap(({values}) => values).filter(Number.isFinite);
  if (!finiteValues.length) return container.replaceChildren();
  const ticks = computeTicks(Math.min(...finiteValues), Math.max(...finiteValues));
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const toX = (x) => MARGIN.left + ((x - points[0].x) / (points.at(-1).x - points[0].x || 1)) * (right - MARGIN.left);
  const toY = (value) => bottom - ((value - ticks[0]) / (ticks.at(-1) - ticks[0])) * (bottom - MARGIN.top);
  const formatValue = (value) => value.toLocaleString('en', {maximumSignificantDigits: 4});
  const svg = createSvgElement('svg', {viewBox: `0 0 ${width} ${height}`, 'font-size': 12, fill: '#5b6660', role: 'img'});
  for (const tick of ticks) {
    svg.append(
      createSvgElement('path', {d: `M${MARGIN.left} ${toY(tick)}H${right}`, stroke: '#e3e7e4'}),
      createSvgElement('text', {x: MARGIN.left - 6, y: toY(tick) + 4, 'text-anchor': 'end'}, formatValue(tick)),
    );
  }
  let previousX = -Infinity;
  for (const {x, label} of points) {
    const labelX = Math.min(toX(x), width - TICK_LABEL_WIDTH / 3);
    if (labelX - previousX < TICK_LABEL_WIDTH) continue;
    svg.append(createSvgElement('text', {x: labelX, y: height - 6, 'text-anchor': 'middle'}, label));
    previousX = labelX;
  }
  for (const {label, color, values, isDashed} of lines) {
    let path = '';
    for (const [index, value] of values.entries()) {
      if (value === null) continue;
      const [cx, cy] = [toX(points[index].x), toY(value)];
      path += `${index && values[index - 1] !== null ? 'L' : 'M'}${cx} ${cy}`;
      if (points.length > MAX_MARKER_COUNT) continue;
      const tooltip = createSvgElement('title', {}, `${label}, ${points[index].label}: ${formatValue(value)}`);
      svg.append(createSvgElement('circle', {cx, cy, r: 3, fill: color}, tooltip));
    }
    const style = {fill: 'none', stroke: color, 'stroke-width': 2, 'stroke-dasharray': isDashed ? '4 3' : 'none'};
    // A dark edge keeps a pale class colour visible.
    svg.append(createSvgElement('path', {d: path, ...style, stroke: '#0006', 'stroke-width': 3.2}));
    svg.append(createSvgElement('path', {d: path, ...style}));
  }
  const legend = lines.map(({label, color}) => createElement('li', {}, createSwatch(color), label));
  container.replaceChildren(svg, createElement('ul', {className: 'chart-legend'}, ...legend));
}
