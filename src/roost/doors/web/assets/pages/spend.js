// Charts of what was spent. Days are UTC, as budgets are.

import { fill, h, svg } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { dollars, fitted } from "./parts.js";

const COLOURS = 5;
const PLOT = { height: 196, top: 12, bottom: 22, left: 56 };
const MAX_SHARES = 8;

export const daysAgo = (days) => new Date(Date.now() - days * 86_400_000).toISOString().slice(0, 10);

const dayName = (day) => new Date(day).toLocaleDateString(undefined, { month: "short", day: "numeric", timeZone: "UTC" });

export function total(rows) {
  const sum = (read) => rows.reduce((all, row) => all + read(row), 0);
  const tokens = sum((row) => Object.values(row.usage).reduce((a, b) => a + b));
  return { usd: sum((row) => row.costUsd ?? 0), unpriced: sum((row) => row.unpricedCalls), runs: sum((row) => row.runs), tokens };
}

/** Calls with no known price are never counted as free. */
export function amount({ usd, unpriced }) {
  if (!unpriced) return dollars(usd);
  return usd ? `${dollars(usd)} + unknown` : "unknown";
}

/** The totals for each value of `key`, the dearest first. The first few have a colour each. */
export function shares(rows, key) {
  const all = [...Map.groupBy(rows, (row) => row[key])].map(([name, own]) => ({ name, ...total(own) }));
  const used = all.filter(({ tokens, usd, unpriced }) => tokens || usd || unpriced).sort((a, b) => b.usd - a.usd || b.tokens - a.tokens);
  return used.map((share, index) => ({ ...share, colour: `var(--series-${index < COLOURS && share.usd ? index : "rest"})` }));
}

/** A bar for each day, stacked by agent, under the line of `dayLimit`. The last is `ago` days back. */
export function dailyChart(rows, span, dayLimit, ago = 0) {
  const [byDay, agents] = [Map.groupBy(rows, (row) => row.day), shares(rows, "agentId")];
  const days = Array.from({ length: span }, (_, index) => {
    const day = daysAgo(ago + span - 1 - index);
    const own = byDay.get(day) ?? [];
    const parts = agents.map((agent) => ({ ...agent, ...total(own.filter((row) => row.agentId === agent.name)) }));
    return { day, ...total(own), parts: parts.filter(({ usd, unpriced }) => usd || unpriced) };
  });
  const priced = agents.filter(({ usd }) => usd);
  const key = priced.slice(0, COLOURS + 1).map(({ name, colour }, index) => h("span", swatch(colour), index < COLOURS ? name : "Others"));
  return [
    fitted("chart", (width) => plot(days, dayLimit, width)),
    h("div.legend", key, days.some(({ unpriced }) => unpriced) && h("span", h("i.unpriced"), "Also calls of unknown price")),
  ];
}

const swatch = (colour) => h("i", { style: { background: colour } });

function plot(days, dayLimit, width) {
  const highest = Math.max(...days.map(({ usd }) => usd));
  // A budget far above the bars would flatten them.
  const limit = dayLimit <= highest * 4 ? dayLimit : null;
  const ticks = ticksUpTo(Math.max(highest, limit ?? 0));
  const floor = PLOT.height - PLOT.bottom;
  const y = (usd) => floor - (usd / (ticks.at(-1) || 1)) * (floor - PLOT.top);
  const step = (width - PLOT.left) / days.length;
  const x = (index) => PLOT.left + (index + 0.5) * step;
  const rule = (usd, className) => svg("line", { class: className, x1: PLOT.left, x2: width, y1: y(usd), y2: y(usd) });
  const tickName = (usd) => `$${usd >= 1000 ? count(usd) : Number(usd.toPrecision(3))}`;
  const barWidth = Math.min(28, step * 0.68);
  const bar = ({ usd, unpriced, parts }, index) => {
    let below = 0;
    const pieces = parts.map((part) => {
      const bottom = y(below);
      below += part.usd;
      return svg("rect", { x: x(index) - barWidth / 2, width: barWidth, y: y(below), height: bottom - y(below), style: { fill: part.colour } });
    });
    return [pieces, unpriced > 0 && svg("circle.unpriced", { cx: x(index), cy: y(usd) - 6, r: Math.min(2.5, step / 3) })];
  };
  const every = Math.ceil(68 / step);
  const date = ({ day }, index) => (days.length - 1 - index) % every === 0
    && svg("text", { x: Math.min(x(index), width - 20), y: PLOT.height - 4, "text-anchor": "middle" }, dayName(day));
  const band = svg("rect.band", { y: 0, width: step, height: floor, rx: 3, visibility: "hidden" });
  const drawing = svg("svg", { width, height: PLOT.height, "aria-hidden": "true" },
    band,
    ticks.map((usd) => [rule(usd, "grid"), svg("text", { x: PLOT.left - 8, y: y(usd) + 4, "text-anchor": "end" }, tickName(usd))]),
    days.map(bar),
    days.map(date),
    limit != null && [rule(limit, "limit"), svg("text.limit", { x: PLOT.left + 4, y: y(limit) + 14 }, `Budget ${dollars(limit)} a day`)]);
  return explorable(days, drawing, band, x, step);
}

/** The pointer or the arrow keys pick a day. To a screen reader it is a slider over the days. */
function explorable(days, drawing, band, x, step) {
  const tip = h("div.chart-tip", { hidden: true });
  let chosen = days.length - 1;
  const choose = (index, isShown = true) => {
    chosen = Math.max(0, Math.min(days.length - 1, index));
    const { day, parts, ...sum } = days[chosen];
    const isLate = chosen >= days.length / 2;
    element.ariaValueNow = chosen;
    element.ariaValueText = [`${dayName(day)}: ${amount(sum)}`, ...parts.map((part) => `${part.name} ${amount(part)}`)].join(", ");
    band.setAttribute("x", x(chosen) - step / 2);
    band.setAttribute("visibility", isShown ? "visible" : "hidden");
    Object.assign(tip.style, { left: `${x(chosen) + (isLate ? -step : step) / 2}px`, translate: isLate ? "-100%" : "0" });
    fill(tip, h("div", h("b", dayName(day)), h("b", amount(sum))),
      parts.slice(0, MAX_SHARES).map((part) => h("div", h("span.truncate", swatch(part.colour), part.name), amount(part)))).hidden = !isShown;
  };
  const onkeydown = (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (!move) return;
    event.preventDefault();
    choose(chosen + move);
  };
  const point = (event) => choose(Math.floor((event.clientX - drawing.getBoundingClientRect().left - PLOT.left) / step));
  const hide = () => choose(chosen, false);
  const element = h("div", {
    tabindex: 0, role: "slider", "aria-label": "Spend by day", "aria-valuemin": 0, "aria-valuemax": days.length - 1,
    onkeydown, onpointermove: point, onpointerdown: point, onpointerleave: hide, onblur: hide, onfocus: () => choose(chosen),
  }, drawing, tip);
  hide();
  return element;
}

/** Round amounts from 0 to at least `highest`. */
function ticksUpTo(highest) {
  if (!highest) return [0];
  const unit = 10 ** Math.floor(Math.log10(highest / 4));
  const step = [1, 2, 5, 10].map((times) => times * unit).find((size) => size * 4 >= highest);
  return Array.from({ length: Math.ceil(highest / step) + 1 }, (_, index) => index * step);
}

export function shareBars(all, isColoured) {
  const rest = all.slice(MAX_SHARES);
  const bar = (share) => meter(share.name || "No model", amount(share), share.usd / (all[0].usd || 1), {
    title: `${plural(share.runs, "run")}, ${count(share.tokens)} tokens`, style: isColoured && { "--tone": share.colour },
  });
  return h("ul.meters", all.slice(0, MAX_SHARES).map(bar), rest.length > 0 && h("li.faint", `And ${rest.length} more`));
}

const PERIODS = { dayUsd: " today", monthUsd: " this month", "unattendedBudget.dayUsd": " today, unattended" };

export function budgetBars(budgets) {
  const used = ({ spentUsd, limitUsd }) => (limitUsd ? spentUsd / limitUsd : 1);
  return h("ul.meters", budgets.toSorted((a, b) => used(b) - used(a)).map((budget) => {
    const whose = budget.agentId ?? (budget.user && `User ${budget.user}`) ?? (budget.namespace && `Namespace ${budget.namespace}`) ?? "Whole node";
    const label = [whose, h("span.faint", PERIODS[budget.key])];
    const tone = used(budget) >= 1 ? "danger" : used(budget) >= 0.8 ? "warn" : "accent";
    return meter(label, [dollars(budget.spentUsd), h("span.faint", ` of ${dollars(budget.limitUsd)}`)], used(budget), { class: tone });
  }));
}

function meter(label, value, share, attributes) {
  return h("li", attributes, h("span.truncate", label), h("span", value),
    svg("svg", { height: 5, width: "100%", "aria-hidden": "true" },
      svg("rect.track", { width: "100%", height: 5, rx: 2.5 }), svg("rect", { width: `${Math.min(1, share) * 100}%`, height: 5, rx: 2.5 })));
}
