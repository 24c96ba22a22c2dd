// Helpers that format times, money and statuses.

export const now = () => Date.now() / 1000;

export const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);

export const isFinal = (status) => /^(SUCCEEDED|CANCELLED|FAILED)/.test(status);

/** The class that colours a status. */
export const tone = (status) => status.split("_")[0].toLowerCase();

export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const [d, h, m] = [whole / 86400, (whole / 3600) % 24, (whole / 60) % 60].map(Math.floor);
  if (d) return `${d}d ${h}h`;
  if (h) return `${h}h ${m}m`;
  return m ? `${m}m ${whole % 60}s` : `${whole}s`;
}

export function span(start, end) {
  return start ? duration((end ?? now()) - start) : null;
}

export function ago(at) {
  return `${duration(now() - at).split(" ")[0]} ago`;
}

export function moment(at, parts = { dateStyle: "medium", timeStyle: "medium" }) {
  return new Date(at * 1000).toLocaleString(undefined, { hourCycle: "h23", ...parts });
}

export function dollars(amount, digits = amount < 1000 ? 2 : 0) {
  const places = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  return `$${amount.toLocaleString("en-US", places)}`;
}

export function saving(cost, onDemand) {
  return onDemand > cost * 1.005 ? `${Math.round(100 * (1 - cost / onDemand))}%` : null;
}

/** The start of the hour that is `count` hours before the current one. */
export const hoursBack = (count) => (Math.floor(now() / 3600) - count) * 3600;

/** Formats pairs of a status and its count, as in "2 running, 5 pending". */
export function tally(counts) {
  const words = (status) => status.toLowerCase().replaceAll("_", " ");
  return counts.map(([status, count]) => `${count.toLocaleString()} ${words(status)}`).join(", ");
}

export function counted(count, noun) {
  return `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
}

/** Shortens a place by leaving out a region that the zone's name repeats. */
export function place(full) {
  const [cloud, region, zone] = full.split("/");
  return zone?.startsWith(region) ? `${cloud}/${zone}` : full;
}
