// Numbers and times as people read them.

const UNKNOWN = "–";
const compactly = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** An unknown price is null, and is never shown as zero. */
export function money(usd) {
  if (usd == null) return UNKNOWN;
  if (usd > 0 && usd < 0.0001) return "<$0.0001";
  const digits = usd > 0 && usd < 0.1 ? 4 : 2;
  return usd.toLocaleString("en", { style: "currency", currency: "USD", maximumFractionDigits: digits });
}

export const count = (number) => (number == null ? UNKNOWN : compactly.format(number));

export const plural = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export function bytes(size) {
  if (size < 1000) return `${size} B`;
  return size < 999_500 ? `${Math.round(size / 1000)} kB` : `${(size / 1e6).toFixed(1)} MB`;
}

export function duration(ms) {
  if (ms == null) return UNKNOWN;
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 59_950) return `${(ms / 1000).toFixed(1)} s`;
  const seconds = Math.round(ms / 1000);
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

export const dateTime = (when) => new Date(when).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** "5 min ago" or "in 2 h", and past a week the date. */
export function relative(when) {
  const seconds = (new Date(when) - Date.now()) / 1000;
  const minutes = Math.round(Math.abs(seconds) / 60);
  if (minutes < 1) return seconds > 5 ? "in a moment" : "just now";
  if (minutes > 7 * 1440) return new Date(when).toLocaleDateString(undefined, { dateStyle: "medium" });
  const hours = Math.round(minutes / 60);
  const span = minutes < 60 ? `${minutes} min` : hours < 48 ? `${hours} h` : `${Math.round(hours / 24)} d`;
  return seconds > 0 ? `in ${span}` : `${span} ago`;
}

export const shortId = (id) => id.slice(0, 8);
