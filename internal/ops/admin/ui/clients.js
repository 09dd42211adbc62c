// The views of limits, bans and one client's state.
import { renderColumns, renderMeter } from './charts.js';
import {
  renderActionButton, renderBadge, renderEmptyState, renderGauge, renderKey, renderLookupButton, renderMuted, renderRow, renderSeries,
} from './components.js';
import { html } from './dom.js';
import { formatCount, formatDuration, formatPlural } from './format.js';

const MAX_CLIENTS = 5;
const MAX_IDLE_LIMITS = 24;

export function renderLimits(all) {
  if (all.length === 0) {
    return html('div', { class: 'card wide' }, renderEmptyState('No limits yet', 'Give a route a limit, such as rate: 300/min, and reload.'));
  }
  const isActive = (limit) => limit.top_clients?.length > 0;
  const idle = all.filter((limit) => !isActive(limit));
  return [all.filter(isActive).map(renderLimitCard), idle.length > 0 && renderIdleLimits(idle)];
}

const renderLimitTitle = (limit) => renderRow(
  html('h3', {}, limit.name),
  limit.scale < 1 && renderBadge('neutral', `Lowered to ${Math.round(100 * limit.scale)}%`),
  limit.dry_run && renderBadge('warn', 'Dry run'));

function renderLimitCard(limit) {
  const { admitted, refused, dry_run: dryRun } = limit.last_minute;
  const [overClass, overText] = limit.dry_run ? ['dry-run', 'would be refused'] : ['refused', 'refused'];
  const renderClient = (client) => html('li', {},
    html('div', { class: 'entry' },
      renderLookupButton(client),
      renderMeter(limit.top_clients[0].requests, ['admitted', client.requests - client.over], [overClass, client.over]),
      renderMuted(formatPlural(client.requests, 'request'), client.over > 0 && `, ${formatCount(client.over)} ${overText}`)),
    client.key.startsWith('#') ? renderActionButton('reset', 'Reset', client) : renderActionButton('ban', 'Ban', client));
  return html('article', { class: 'card limit' },
    renderLimitTitle(limit),
    renderMuted(limit.rule),
    renderColumns(limit.per_second.admitted, limit.per_second.over, overClass),
    renderRow(renderSeries('admitted', admitted), renderSeries(overClass, refused + dryRun, overText)),
    html('ol', { class: 'ranking', 'aria-label': 'Top clients' }, limit.top_clients.slice(0, MAX_CLIENTS).map(renderClient)));
}

function renderIdleLimits(idle) {
  const omittedCount = idle.length - MAX_IDLE_LIMITS;
  return html('div', { class: 'card wide list' },
    renderMuted('No requests in the last minute'),
    idle.slice(0, MAX_IDLE_LIMITS).map((limit) => html('div', { class: 'row wrap' }, renderLimitTitle(limit), renderMuted(limit.rule))),
    omittedCount > 0 && renderMuted(`and ${formatCount(omittedCount)} more`));
}

const renderBan = (ban) => html('div', { class: 'row ban' },
  html('div', { class: 'entry' }, renderLookupButton(ban), renderMuted(`${ban.limit || 'manual'} · ${formatDuration(ban.seconds_left)} left`)),
  renderActionButton('unban', 'Unban', ban));

export function renderBans({ total, bans: shown }, search) {
  if (total === 0) {
    return search ? renderEmptyState('No match', 'No banned client has that address or key.') : renderEmptyState('Nobody is banned', 'Bans appear here, and expire automatically.');
  }
  return [shown.map(renderBan), total > shown.length && renderMuted(`and ${formatCount(total - shown.length)} more; filter to find one`)];
}

function renderLimitState(state) {
  const wait = formatDuration(state.retry_after_seconds);
  const isRefused = state.retry_after_seconds > 0;
  return html('div', { class: 'limit-state' },
    html('div', { class: 'entry' },
      html('h3', {}, state.limit, state.tier && renderMuted(` ${state.tier}`)), renderMuted(state.rule), state.label && renderKey(state.label)),
    renderGauge('Used', state.quota - state.remaining, state.quota, isRefused ? 'refused' : 'admitted'),
    isRefused ? renderBadge('bad', `${state.banned ? 'Banned' : 'Refused'} for ${wait}`) : renderBadge('good', 'Admitted'),
    state.banned ? renderActionButton('unban', 'Unban', state) : renderActionButton('reset', 'Reset', state));
}

// renderLookup shows the normalized key, since the text that was looked up may be a credential.
export function renderLookup({ key, address: isAddress, limits, bans }) {
  const otherBans = bans.filter((ban) => !limits.some((state) => state.banned && state.key === ban.key && state.limit === ban.limit));
  return [
    html('div', { class: 'heading' },
      html('h2', {}, 'Client ', renderKey(key)),
      isAddress && renderActionButton('ban', 'Ban', { key }),
      html('button', { class: 'small', 'data-action': 'closeLookup' }, 'Close')),
    html('div', { class: 'list' },
      otherBans.map((ban) => html('div', { class: 'row' }, renderBadge('bad', 'Banned'), renderBan(ban))),
      limits.map(renderLimitState),
      limits.length + bans.length === 0 && renderEmptyState('Nothing found', 'No limit counts this key, and it is not banned.')),
  ];
}
