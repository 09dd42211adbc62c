import { svg } from './dom.js';
import { formatCompact, sumValues } from './format.js';

export const OUTCOMES = ['served', 'cached', 'challenged', 'refused', 'denied', 'dropped', 'failed'];
const GRID_LINES = 4;

// computeAxisMax returns the smallest round number >= peak that GRID_LINES divides into integer steps.
function computeAxisMax(peak) {
  const step = Math.max(peak / GRID_LINES, 1);
  const magnitude = 10 ** Math.floor(Math.log10(step));
  const steps = [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10].map((factor) => factor * magnitude);
  return GRID_LINES * steps.find((candidate) => candidate >= step && Number.isInteger(candidate));
}

// renderTrafficChart stacks the outcomes of each second, and returns the second under pointerX, if any.
export function renderTrafficChart(seconds, windowSeconds, { width, height }, pointerX) {
  const plot = { left: 46, right: width, top: 10, bottom: height - 22 };
  const peak = Math.max(0, ...seconds.map((second) => sumValues(second.outcomes)));
  const top = computeAxisMax(peak);
  const stride = (plot.right - plot.left) / windowSeconds;
  const barWidth = stride > 4 ? stride * 0.8 : stride;
  const x = (i) => plot.right - (seconds.length - i) * stride;
  const y = (value) => plot.bottom - (value / top) * (plot.bottom - plot.top);

  const levels = seconds.map(() => 0);
  const bars = OUTCOMES.map((name) => {
    const outline = seconds.map(({ outcomes }, i) => {
      const base = levels[i];
      levels[i] += outcomes[name];
      return outcomes[name] ? `M${x(i + 1) - barWidth},${y(base)}h${barWidth}V${y(levels[i])}h${-barWidth}Z` : '';
    }).join('');
    return outline && svg('path', { class: name, d: outline });
  });

  const index = seconds.length - 1 - Math.floor((plot.right - pointerX) / stride);
  const selected = seconds[index];
  const cursor = selected && svg('rect', { class: 'cursor', x: x(index + 1) - barWidth, y: plot.top, width: barWidth, height: plot.bottom - plot.top });
  const placeholder = peak === 0 && svg('text', { class: 'placeholder', x: width / 2, y: y(top * 0.6) }, 'Waiting for requests');
  const attributes = { width, height, role: 'img', 'aria-label': 'Requests per second, by outcome' };
  return { selected, element: svg('svg', attributes, renderAxes(plot, top, windowSeconds, y), bars, cursor, placeholder) };
}

function renderAxes(plot, top, windowSeconds, y) {
  const levels = Array.from({ length: GRID_LINES + 1 }, (_, i) => (top * i) / GRID_LINES);
  const step = windowSeconds > 60 ? 60 : 15;
  const ages = Array.from({ length: windowSeconds / step + 1 }, (_, i) => i * step);
  const formatAge = (age) => (windowSeconds > 60 ? `−${age / 60}m` : `−${age}s`);
  return svg('g', { class: 'axes' },
    levels.map((level) => [
      svg('line', { x1: plot.left, x2: plot.right, y1: y(level), y2: y(level) }),
      svg('text', { x: plot.left - 8, y: y(level) + 4, 'text-anchor': 'end' }, formatCompact(level), level === top && '/s'),
    ]),
    ages.map((age) => svg('text', {
      x: plot.right - (age / windowSeconds) * (plot.right - plot.left),
      y: plot.bottom + 18,
      'text-anchor': age ? 'middle' : 'end',
    }, age ? formatAge(age) : 'now')));
}

// renderColumns stacks `over` on `admitted`, one column per second.
export function renderColumns(admitted, over, overClass) {
  const top = Math.max(1, ...admitted.map((n, i) => n + over[i]));
  const path = (heights, base) => heights.map((n, i) => (n ? `M${i + 0.12},${top - base(i)}h0.76v${-n}h-0.76Z` : '')).join('');
  return svg('svg', { class: 'columns', viewBox: `0 0 ${admitted.length} ${top}`, preserveAspectRatio: 'none', 'aria-hidden': true },
    svg('path', { class: 'admitted', d: path(admitted, () => 0) }),
    svg('path', { class: overClass, d: path(over, (i) => admitted[i]) }));
}

// renderMeter draws parts, each [class, amount], as a stacked bar whose full width is total.
export function renderMeter(total, ...parts) {
  let start = 0;
  return svg('svg', { class: 'meter', 'aria-hidden': true }, parts.map(([name, amount]) => {
    const percentage = (100 * amount) / Math.max(total, 1);
    start += percentage;
    return svg('rect', { class: name, x: `${start - percentage}%`, width: `${percentage}%`, height: '100%' });
  }));
}
