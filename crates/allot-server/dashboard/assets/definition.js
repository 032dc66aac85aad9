// A version of a rule, template or tenant as lines of a rule file, and the difference between two.

import { h } from "./dom.js";
import * as format from "./format.js";

const DEFAULTS = new Set(["MODE_ENFORCE", "ON_OUTAGE_OPEN", "ON_MISSING_SKIP"]);
const ENUMS = new Set(["mode", "on_outage", "on_missing"]);

/** @param {any} value @returns {string} */
function text(value) {
  if (Array.isArray(value)) return value.map(text).join(value[0]?.dimensions ? " or " : ", ");
  if (typeof value !== "object") return String(value);
  if ("rate" in value) return format.limit(value);
  if (value.dimensions)
    return Object.entries(value.dimensions)
      .map(([name, { any }]) => `${name} is ${any.join(" | ")}`)
      .join(" and ");
  return JSON.stringify(value);
}

/** What is not at its default. @param {Version | undefined} version */
export function lines(version) {
  const definition = version?.rule ?? version?.template ?? version?.tenant ?? version?.dimension ?? {};
  return Object.entries(definition).flatMap(([name, value]) => {
    if (name === "name" || !value || value.length === 0 || (ENUMS.has(name) && DEFAULTS.has(value)))
      return [];
    if (name === "limits" || name === "overrides")
      return Object.entries(value).map(([rule, limit]) => `${rule}: ${text(limit)}`);
    return [`${name}: ${ENUMS.has(name) ? format.word(value) : text(value)}`];
  });
}

/** Each line has a name of its own, so lines are compared by name. @param {Version | undefined} before @param {Version | undefined} after */
export function diff(before, after) {
  const named = (/** @type {Version | undefined} */ version) =>
    new Map(lines(version).map((line) => [line.split(": ")[0], line]));
  const [old, next] = [named(before), named(after)];
  const rows = [...new Set([...old.keys(), ...next.keys()])].map((name) => {
    const [was, is] = [old.get(name), next.get(name)];
    return was === is ? h("span", `  ${is}`) : [was && h("del", `- ${was}`), is && h("ins", `+ ${is}`)];
  });
  return rows.length > 0 && h("pre.diff", rows);
}
