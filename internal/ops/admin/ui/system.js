// The views of the gateway's components: upstreams, cache, challenge, resources and cluster.
import { OUTCOMES, renderMeter } from './charts.js';
import { renderBadge, renderEmptyState, renderGauge, renderKey, renderMuted, renderRow, renderSeries, renderValue } from './components.js';
import { html } from './dom.js';
import { capitalize, formatBytes, formatCount, formatDuration, formatMilliseconds, formatPercent, sumValues } from './format.js';

const MAX_REASONS = 3;
const STORE_NAMES = { redis: 'Redis', memcached: 'Memcached' };
const BREAKER_BADGES = { closed: ['good', 'Healthy'], 'half-open': ['bad', 'Down'], open: ['bad', 'Down'] };
const HEALTH_BADGES = { healthy: ['good', 'Healthy'], incident: ['bad', 'Incident'], unreachable: ['warn', 'Unreachable'] };
const BOUND_TITLES = { descriptors: 'File descriptors', memory: 'Connection memory', buffers: 'Buffered bodies' };

function renderQueueClass({ name, queued, requests, wait_seconds: waitSeconds }) {
  const meanWait = formatMilliseconds((1000 * waitSeconds) / Math.max(requests - queued, 1));
  return requests > 0 && renderValue(`${capitalize(name)} class`, `${formatCount(queued)} queued`, renderMuted(` · mean wait ${meanWait}`));
}

export function renderUpstreams(all) {
  if (all.length === 0) return renderEmptyState('No upstreams', 'The config names none.');
  return all.map((upstream) => html('div', { class: 'stack' },
    renderRow(html('h3', {}, upstream.name), upstream.overloaded && renderBadge('bad', 'Overloaded')),
    renderGauge(upstream.workers ? 'Workers busy' : 'In flight', upstream.busy, upstream.workers, upstream.overloaded ? 'bad' : 'neutral'),
    upstream.workers > 0 && renderGauge('Queue', upstream.queued, upstream.queue_size, 'warn'),
    upstream.classes.map(renderQueueClass),
    upstream.servers.map((server) => renderRow(renderKey(server.address), renderBadge(...BREAKER_BADGES[server.breaker])))));
}

function renderReasons(title, counts) {
  const reasons = Object.entries(counts).filter(([, count]) => count > 0).toSorted((a, b) => b[1] - a[1]).slice(0, MAX_REASONS);
  return reasons.map(([reason, count]) => renderValue(`${title}: ${reason.replaceAll('_', ' ')}`, formatCount(count)));
}

export function renderCache(cache) {
  if (!cache) return null;
  const parts = [['cached', cache.hits, 'hits'], ['challenged', cache.stale, 'stale'], ['served', cache.misses, 'misses'], ['denied', cache.bypasses, 'bypasses']];
  const total = sumValues(parts.map(([, count]) => count));
  return [
    html('div', { class: 'gauge' },
      renderValue('Served from the cache', total ? formatPercent(cache.hits + cache.stale, total) : '–'), renderMeter(total, ...parts)),
    html('div', { class: 'legend' }, parts.map((part) => renderSeries(...part))),
    renderGauge('Memory', cache.used_bytes, cache.capacity_bytes, 'neutral', formatBytes),
    renderReasons('Bypassed', cache.bypass_reasons),
    renderReasons('Not stored', cache.uncacheable_reasons),
    cache.purges > 0 && renderValue('Purges', formatCount(cache.purges)),
  ];
}

export function renderChallenge({ issued, solved, difficulty }) {
  if (issued + solved === 0) return renderEmptyState('None issued', 'By default, browsers are challenged only under overload.');
  return [renderGauge('Solved', solved, issued, 'challenged'), renderValue('Difficulty', `${difficulty}× the minimum`)];
}

export function renderResources({ store, counters, bounds, last_minute: { decided } }) {
  const name = STORE_NAMES[store.kind];
  const decisionCount = sumValues(decided);
  return [
    name
      ? renderRow(html('h3', {}, name), store.up ? renderBadge('good', 'Connected') : renderBadge('bad', 'Unreachable'))
      : renderRow(html('h3', {}, 'In this process'), renderMuted('no shared store')),
    name && decisionCount > 0 && renderValue(`Decided without ${name}`, formatPercent(decided.in_memory, decisionCount)),
    name && renderValue(`Calls to ${name}`, formatCount(store.calls)),
    renderGauge('Keys in memory', counters.keys, counters.max_keys),
    counters.evictions > 0 && renderValue('Evicted keys', formatCount(counters.evictions)),
    bounds.filter((bound) => BOUND_TITLES[bound.name]).map((bound) =>
      renderGauge(BOUND_TITLES[bound.name], bound.used, bound.capacity, bound.reached ? 'bad' : 'neutral', bound.unit === 'bytes' ? formatBytes : formatCount)),
  ];
}

function renderLoad({ last_minute: outcomes, busy, queued }) {
  const parts = OUTCOMES.filter((name) => outcomes[name] > 0).map((name) => [name, outcomes[name]]);
  return [
    renderMeter(sumValues(outcomes), ...parts),
    html('div', { class: 'row wrap' },
      html('div', { class: 'legend' }, parts.map((part) => renderSeries(...part))),
      renderMuted(`${formatCount(busy)} busy · ${formatCount(queued)} queued`)),
  ];
}

export function renderCluster(cluster) {
  if (!cluster || cluster.gateways.length < 2) return null;
  const renderGateway = (gateway) => html('div', { class: 'stack' },
    renderRow(
      html('div', { class: 'entry' },
        html('h3', {}, gateway.name),
        renderMuted(`${gateway.version} · up ${formatDuration(gateway.uptime_seconds)}`, gateway.self && ' · this gateway')),
      renderBadge(...HEALTH_BADGES[gateway.health])),
    gateway.health !== 'unreachable' && renderLoad(gateway),
    !gateway.self && gateway.incidents?.map((text) => html('p', { class: 'notice bad' }, text)));
  return [cluster.gateways.map(renderGateway), html('div', { id: 'cluster-totals', class: 'stack' }, html('h3', {}, 'Total'), renderLoad(cluster.totals))];
}
