const integerFormat = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const compactFormat = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

export const formatCount = (n) => (n < 100000 ? integerFormat : compactFormat).format(n);

export const formatCompact = (n) => compactFormat.format(n);

export const sumValues = (counts) => Object.values(counts).reduce((sum, count) => sum + count, 0);

export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

// formatMilliseconds rounds to two significant digits, and adds a no-break space and the unit.
export function formatMilliseconds(milliseconds) {
  const rounded = Number(milliseconds.toPrecision(2));
  return rounded < 1000 ? `${rounded.toLocaleString('en')}\u00a0ms` : `${(rounded / 1000).toLocaleString('en')}\u00a0s`;
}

export const formatRate = (n) => (n > 0 && n < 10 ? n.toFixed(1) : formatCount(n));

export const formatPlural = (n, noun) => `${formatCount(n)} ${noun}${n === 1 ? '' : 's'}`;

// formatPercent rounds down, so that 100% means all.
export const formatPercent = (part, total) => `${Math.floor((1000 * part) / total) / 10}%`;

export const formatTime = (unixSeconds) => new Date(unixSeconds * 1000).toLocaleTimeString([], { hourCycle: 'h23' });

export function formatDuration(seconds) {
  const [d, h, m, s] = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  if (d) return `${d}d ${h}h`;
  if (h) return `${h}h ${m}m`;
  return m ? `${m}m ${s}s` : `${s}s`;
}

export function formatBytes(n) {
  const units = ['B', 'KB', 'MB', 'GB', 'TB'];
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), units.length - 1);
  return `${Number((n / 1024 ** power).toFixed(1))} ${units[power]}`;
}
