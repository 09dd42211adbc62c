// The views of what is happening: warnings, outcomes, latencies and the rankings by worker time.
import { OUTCOMES, renderMeter } from './charts.js';
import { renderActionButton, renderEmptyState, renderKey, renderLookupButton, renderMuted, renderRow } from './components.js';
import { html } from './dom.js';
import { capitalize, formatCount, formatMilliseconds, formatPercent, formatPlural, formatRate, sumValues } from './format.js';

const RATE_WINDOW_SECONDS = 5;
const DOMINANT_SHARE = 0.5;

export function renderWarnings({ warnings, incidents }) {
  return warnings.map((text) => {
    const [, summary, detail] = text.match(/^(.*?(?:[.:](?= )|$))(.*)$/s);
    return html('p', { class: `notice ${incidents.includes(text) ? 'bad' : 'warn'}` }, html('b', {}, summary), detail);
  });
}

// renderOutcomes is also the chart's legend. It sums seconds, and shows totals below.
export function renderOutcomes(seconds, totals) {
  return OUTCOMES.map((name) => {
    const count = sumValues(seconds.map((second) => second.outcomes[name]));
    return html('div', { id: name, class: `outcome ${name}` },
      html('span', { class: 'series' }, capitalize(name)),
      html('b', count ? {} : { class: 'zero' }, formatCount(count)),
      renderMuted(`${formatCount(totals[name])} total`));
  });
}

function renderStat(id, title, [value, unit], note) {
  return html('div', { id, class: 'card stat' }, html('h2', {}, title), html('p', {}, html('b', {}, value), renderMuted(unit)), renderMuted(note));
}

function renderLatency(id, title, { count, p50, p99 }, emptyNote) {
  if (count === 0) return renderStat(id, title, ['–'], emptyNote);
  const [value, unit] = formatMilliseconds(p50).split('\u00a0');
  return renderStat(id, title, [value, `${unit} median`], [html('span', {}, `p99 ${formatMilliseconds(p99)}`), html('span', {}, formatPlural(count, 'request'))]);
}

export function renderStats({ last_minute: recent }, history) {
  const seconds = history.slice(-RATE_WINDOW_SECONDS);
  const rate = sumValues(seconds.map((second) => sumValues(second.outcomes))) / Math.max(seconds.length, 1);
  return [
    renderStat('rate', 'Traffic', [formatRate(rate), 'requests/s'], `${formatCount(sumValues(recent.outcomes))} in the last minute`),
    renderLatency('upstream-time', 'Upstream time', recent.upstream_ms, 'no recent requests'),
    renderLatency('queue-time', 'Queue time', recent.queue_ms, 'no request waited'),
    renderLatency('local-time', 'Own responses', recent.local_ms, 'no recent requests'),
  ];
}

export const formatTopCaption = (top) => (top.requests ? `${formatMilliseconds(1000 * top.worker_seconds)} in the last minute` : '');

// During an overload, an entry that dominates its ranking is highlighted.
function renderRanking(isOverloaded, id, title, entries, renderName, canBan) {
  const renderEntry = (entry) => html('li', {},
    html('div', { class: 'entry' },
      renderRow(renderName(entry), html('b', { class: 'value' }, formatPercent(entry.share, 1))),
      renderMeter(1, [isOverloaded && entry.share >= DOMINANT_SHARE ? 'bad' : 'neutral', entry.share]),
      renderMuted(`${formatPlural(entry.requests, 'request')} × ${formatMilliseconds((1000 * entry.worker_seconds) / entry.requests)}`)),
    canBan && renderActionButton('ban', 'Ban', { key: entry.name }));
  return html('article', { id, class: 'card' }, html('h3', {}, title), html('ol', { class: 'ranking' }, entries.map(renderEntry)));
}

export function renderTop(top, upstreams) {
  if (top.requests === 0) {
    return html('div', { class: 'card wide' }, renderEmptyState('The workers are idle', 'Paths, clients, networks and user agents are ranked here as they use workers.'));
  }
  const hasSeveralHosts = new Set(top.paths.map((entry) => entry.host)).size > 1;
  const isOverloaded = upstreams.some((upstream) => upstream.overloaded);
  const renderAddress = ({ name }) => renderLookupButton({ key: name });
  return [
    renderRanking(isOverloaded, 'top-paths', 'Paths', top.paths, ({ host, name }) => renderKey(hasSeveralHosts && renderMuted(host), name)),
    renderRanking(isOverloaded, 'top-clients', 'Clients', top.clients, renderAddress, true),
    renderRanking(isOverloaded, 'top-user-agents', 'User agents', top.user_agents, ({ name }) => (name ? renderKey(name) : renderMuted('None sent'))),
    renderRanking(isOverloaded, 'top-networks', 'Networks', top.networks, renderAddress, true),
  ];
}
