// Numbers, times and the API's messages, as text.

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const whole = (value) => WHOLE.format(value);

/** Three digits, as in `12.3K`. @param {number} value */
export const short = (value) => SHORT.format(value);

/** @param {number} value @param {string} noun */
export const count = (value, noun) => `${whole(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} fraction */
export function percent(fraction) {
  if (!fraction) return "0%";
  return fraction < 0.0005 ? "<0.1%" : `${(fraction * 100).toFixed(1)}%`;
}

/** @param {Counts} counts */
export const throttledShare = ({ admitted, throttled }) => throttled / (admitted + throttled) || 0;

/** @param {number} value */
export function bytes(value) {
  return value < 2 ** 20 ? `${whole(Math.ceil(value / 1024))} KiB` : `${(value / 2 ** 20).toFixed(1)} MiB`;
}

/** @param {Time | number} at */
export const time = (at) => new Date(at).toISOString().slice(0, 19).replace("T", " ");

/** The two largest units, as in `1h 5m`. @param {number} ms */
export function span(ms) {
  const seconds = Math.max(0, Math.round(ms / 1000));
  const [minutes, hours, days] = [
    Math.floor(seconds / 60),
    Math.floor(seconds / 3600),
    Math.floor(seconds / 86400),
  ];
  if (days > 1) return `${days}d ${hours % 24}h`;
  if (hours > 0) return `${hours}h ${minutes % 60}m`;
  return minutes > 0 ? `${minutes}m ${seconds % 60}s` : `${seconds}s`;
}

/** `KIND_RULE` is `rule`, and `ON_OUTAGE_OPEN` is `open`. @param {string} constant */
export const word = (constant) => constant.replace(/^(ON_[A-Z]+|[A-Z]+)_/, "").toLowerCase();

/** @param {LimitSpec} spec */
export function limit({ rate, burst, algorithm, scope }) {
  const stated = [algorithm, scope].map(word).filter((option) => option !== "unspecified");
  const options = burst === undefined ? stated : [`burst ${whole(burst)}`, ...stated];
  return options.length > 0 ? `${rate} (${options.join(", ")})` : rate;
}

/** Quoted for a shell if it needs to be. @param {string} text */
export function shellWord(text) {
  return /^[\w.,:/=@][\w.,:/=@-]*$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** As the lookup takes it: a value that is not one plain word is a JSON string. @param {[string, string][]} pairs */
export function keyText(pairs) {
  const quote = (/** @type {string} */ text) => (/^[^\s"=\p{C}]+$/u.test(text) ? text : JSON.stringify(text));
  return pairs.map((pair) => pair.map(quote).join("=")).join(" ");
}

/** The reverse of `keyText`. Text with no `=` is a tenant. @param {string} text @returns {Record<string, string>} */
export function parseKey(text) {
  if (!text.includes("=")) return { tenant: text.trim() };
  const pair = /\s*("(?:[^"\\]|\\.)*"|[^\s"=]+)\s*=\s*("(?:[^"\\]|\\.)*"|[^\s"]*)\s*/gy;
  const unquote = (part = "") => (part.startsWith('"') ? JSON.parse(part) : part);
  const found = [...text.matchAll(pair)];
  if (found.map((match) => match[0]).join("") !== text) {
    throw new Error(
      'Write DIMENSION=VALUE, such as tenant=contoso. Put a value with spaces in "double quotes".',
    );
  }
  return Object.fromEntries(found.map((match) => [unquote(match[1]), unquote(match[2])]));
}
