// The elements that several views use.
import { renderMeter } from './charts.js';
import { html } from './dom.js';
import { formatCount } from './format.js';

export const renderMuted = (...text) => html('span', { class: 'muted' }, text);

export const renderBadge = (variant, text) => html('span', { class: `badge ${variant}` }, text);

export const renderRow = (...children) => html('div', { class: 'row' }, children);

export const renderEmptyState = (title, text) => html('p', { class: 'empty' }, html('strong', {}, title), text);

export const renderSeries = (name, count, text = name) => html('span', { class: `series ${name}` }, html('b', {}, formatCount(count)), text);

// A bdi element keeps a client's right-to-left text from reordering its neighbours.
export const renderKey = (...text) => html('bdi', { class: 'key' }, text);

// renderActionButton calls the handler named action in app.js, with the button's dataset.
export const renderActionButton = (action, text, { key, label }) =>
  html('button', { class: 'small', 'data-action': action, 'data-key': key, 'data-label': label || key, 'aria-label': `${text} ${label || key}` }, text);

export const renderLookupButton = ({ key, label }) =>
  html('button', { class: 'link', 'data-action': 'lookUp', 'data-key': key, 'aria-label': `Look up ${label || key}` }, renderKey(label || key));

export const renderValue = (title, ...value) => renderRow(renderMuted(title), html('span', { class: 'value' }, value));

export function renderGauge(title, used, total, variant = 'neutral', format = formatCount) {
  return html('div', { class: 'gauge' },
    renderValue(title, format(used), total > 0 && renderMuted(` of ${format(total)}`)),
    total > 0 && renderMeter(total, [variant, used]));
}
