// Polls the API, and connects the views and the actions to the page.
import { banClient, purgeCache, resetClient, showResult, unbanClient } from './actions.js';
import { UnauthorizedError, callApi, signOut, storeApiKey } from './api.js';
import { renderTrafficChart } from './charts.js';
import { renderBans, renderLimits, renderLookup } from './clients.js';
import { getElement, renderInto } from './dom.js';
import { formatDuration, formatTime } from './format.js';
import { renderCache, renderChallenge, renderCluster, renderResources, renderUpstreams } from './system.js';
import { formatTopCaption, renderOutcomes, renderStats, renderTop, renderWarnings } from './traffic.js';

const REFRESH_MS = 1000;
const MAX_BANS = 8;
const MAX_TOP_ENTRIES = 5;
const REFRESH_DELAY_MS_PER_BAN = 0.1;
const CONNECTION_BADGES = {
  live: ['good', 'Live'], incident: ['bad', 'Incident'], disconnected: ['bad', 'Disconnected'], 'signed-out': ['warn', 'Signed out'],
};

const getSearchText = () => getElement('search').value.trim();
const chart = { history: [], totals: null, windowSeconds: 60, pointerX: NaN };
let lookupKey = '';
let nextClientsRefreshAt = 0;

function renderConnectionState(state) {
  const [variant, text] = CONNECTION_BADGES[state];
  document.body.dataset.connection = state;
  document.title = state === 'live' ? 'Gateway' : `${text} · Gateway`;
  getElement('connection').className = `badge ${variant}`;
  renderInto('connection', text);
}

function drawTraffic() {
  if (!chart.totals) return;
  const seconds = chart.history.slice(-chart.windowSeconds);
  const { element, selected } = renderTrafficChart(seconds, chart.windowSeconds, getElement('chart').getBoundingClientRect(), chart.pointerX);
  renderInto('chart', element);
  renderInto('outcomes', renderOutcomes(selected ? [selected] : seconds, chart.totals));
  renderInto('traffic-caption', selected ? `at ${formatTime(selected.time)}` : `last ${chart.windowSeconds > 60 ? '5 minutes' : 'minute'}`);
}

async function refreshLookup() {
  const key = lookupKey;
  const lookup = key && await callApi('lookup', { key });
  if (key === lookupKey) renderInto('lookup', lookup && renderLookup(lookup));
}

// The gateway sorts all its bans for each of these requests, so the polling interval grows with activeBanCount.
async function refreshClients(activeBanCount) {
  if (performance.now() < nextClientsRefreshAt) return;
  const search = getSearchText();
  const [bans] = await Promise.all([callApi(`bans?${new URLSearchParams({ search, max: MAX_BANS })}`), refreshLookup()]);
  if (search !== getSearchText()) return;
  renderInto('bans', renderBans(bans, search));
  nextClientsRefreshAt = performance.now() + activeBanCount * REFRESH_DELAY_MS_PER_BAN;
}

async function refreshDashboard() {
  try {
    const [status, { seconds }, top] = await Promise.all([callApi('status'), callApi('history'), callApi(`top?max=${MAX_TOP_ENTRIES}`)]);
    renderConnectionState(status.incidents.length > 0 ? 'incident' : 'live');
    renderInto('about', `${status.version} · up ${formatDuration(status.uptime_seconds)}`);
    renderInto('warnings', renderWarnings(status));
    renderInto('stats', renderStats(status, seconds));
    renderInto('top-caption', formatTopCaption(top));
    renderInto('top', renderTop(top, status.upstreams));
    renderInto('limits', renderLimits(status.limits));
    renderInto('cluster', renderCluster(status.cluster));
    renderInto('upstreams', renderUpstreams(status.upstreams));
    renderInto('cache', renderCache(status.cache));
    renderInto('challenge', renderChallenge(status.challenges));
    renderInto('store', renderResources(status));
    Object.assign(chart, { history: seconds, totals: status.outcomes });
    drawTraffic();
    await refreshClients(status.bans);
  } catch (error) {
    renderConnectionState(error instanceof UnauthorizedError ? 'signed-out' : 'disconnected');
  }
}

function refreshWithClients() {
  nextClientsRefreshAt = 0;
  return refreshDashboard();
}

async function lookUpClient({ key }) {
  lookupKey = key;
  try {
    await refreshLookup();
    getElement('lookup').focus();
  } catch (error) {
    lookupKey = '';
    showResult('bad', `The lookup failed: ${error.message}.`);
  }
}

function closeLookup() {
  lookupKey = '';
  getElement('lookup-key').focus();
  renderInto('lookup');
}

function selectWindow({ seconds }) {
  chart.windowSeconds = Number(seconds);
  for (const button of getElement('time-windows').children) button.setAttribute('aria-pressed', button.dataset.seconds === seconds);
  drawTraffic();
}

function movePointer(x) {
  chart.pointerX = x - getElement('chart').getBoundingClientRect().left;
  drawTraffic();
}

// withRefresh wraps an action that opens a dialog. If a refresh has removed its button meanwhile, the button's list gets the focus.
const withRefresh = (action) => async (dataset, button) => {
  const list = button.closest('[tabindex]');
  await action({ ...dataset });
  if (!button.isConnected) list?.focus({ preventScroll: true });
  await refreshWithClients();
};

const ACTIONS = {
  ban: withRefresh(banClient), unban: withRefresh(unbanClient), reset: withRefresh(resetClient), purge: withRefresh(purgeCache),
  lookUp: lookUpClient, closeLookup, selectWindow, signOut,
};

// The second click of a double click is discarded: it would hit whatever the first one put under the pointer.
function handleClick(event) {
  const button = event.target.closest('button');
  if (button && event.detail > 1) {
    event.preventDefault();
    event.stopPropagation();
  } else if (button?.dataset.action) {
    ACTIONS[button.dataset.action](button.dataset, button);
  }
}

addEventListener('click', handleClick, { capture: true });
addEventListener('resize', drawTraffic);
addEventListener('hashchange', storeApiKey);
addEventListener('pointerdown', ({ target, clientX }) => movePointer(target.closest('#chart') ? clientX : NaN));
getElement('chart').addEventListener('pointermove', (event) => movePointer(event.clientX));
getElement('chart').addEventListener('pointerleave', (event) => event.pointerType === 'mouse' && movePointer(NaN));
getElement('search').addEventListener('input', refreshWithClients);
getElement('lookup-form').addEventListener('submit', (event) => {
  event.preventDefault();
  lookUpClient({ key: getElement('lookup-key').value.trim() });
});

storeApiKey();
for (;;) {
  if (!document.hidden) await refreshDashboard();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
