// Who delegates to whom: senders above, those that they send to below.

import { withQuery } from "../lib/api.js";
import { h, svg } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { fitted } from "./parts.js";

const NODE = { height: 32, narrowest: 92, widest: 132, gap: 12 };
const ROW = 92;
const MAX_UNUSED = 24;
const MAX_BESIDE_CHART = 4;

export function graph(delegations, agents) {
  const used = delegations.filter(({ runs }) => runs);
  // With delegates: "*" every pair is allowed, and those lines would hide the ones in use.
  const isCrowded = used.length > 0 && delegations.length - used.length > MAX_UNUSED;
  const edges = (isCrowded ? used : delegations).map((edge) => ({ ...edge, from: edge.fromAgentId, to: edge.toAgentId }));
  const rows = inRows(edges);
  const key = h("div.legend", h("span", h("i.line"), "Runs done for the sender"), !isCrowded && h("span", h("i.line.unused"), "Allowed, not used"));
  const drawing = fitted("graph", (width) => draw(rows, edges, agents, width));
  drawing.classList.toggle("broad", rows.some((row) => row.length > MAX_BESIDE_CHART));
  return [drawing, key];
}

/** By distance from an agent that nobody sends to. In a circle, the busiest sender stands in for it. */
function inRows(edges) {
  const from = Map.groupBy(edges, (edge) => edge.from);
  const receivers = new Set(edges.map((edge) => edge.to));
  const sent = (id) => from.get(id).reduce((sum, edge) => sum + edge.runs, 0);
  const senders = [...from.keys()].sort((a, b) => sent(b) - sent(a));
  const [rows, placed] = [[], new Set()];
  const place = (ids, depth) => {
    const fresh = [...new Set(ids)].filter((id) => !placed.has(id));
    if (!fresh.length) return;
    fresh.forEach((id) => placed.add(id));
    (rows[depth] ??= []).push(...fresh);
    place(fresh.flatMap((id) => (from.get(id) ?? []).map((edge) => edge.to)), depth + 1);
  };
  place(senders.filter((id) => !receivers.has(id)), 0);
  for (const id of senders) place([id], 0);
  return rows;
}

/** Each agent goes as near as it can to below its senders, so that few lines cross. */
function arrange(rows, edges, width, pitch, middle) {
  const spots = new Map();
  const mean = (numbers) => numbers.reduce((a, b) => a + b) / numbers.length;
  rows.forEach((row, depth) => {
    const senders = (id) => edges.filter((edge) => edge.to === id && spots.has(edge.from)).map((edge) => spots.get(edge.from).x);
    const wishes = row.map((id) => ({ id, x: senders(id).length ? mean(senders(id)) : middle })).sort((a, b) => a.x - b.x);
    // Neighbours that would overlap form a block, which is centred on their wishes.
    const blocks = [];
    const left = (block) => Math.max(pitch / 2, Math.min(width - (block.length - 0.5) * pitch, mean(block.map(({ x }, index) => x - index * pitch))));
    for (const wish of wishes) {
      let block = [wish];
      while (blocks.length && left(blocks.at(-1)) + blocks.at(-1).length * pitch > left(block)) block = [...blocks.pop(), ...block];
      blocks.push(block);
    }
    for (const block of blocks) block.forEach(({ id }, index) => spots.set(id, { x: left(block) + index * pitch, y: 2 + depth * ROW }));
  });
  return spots;
}

function draw(rows, edges, agents, room) {
  const most = Math.max(...rows.map((row) => row.length));
  const width = Math.max(room, most * ((most > MAX_BESIDE_CHART ? NODE.widest : NODE.narrowest) + NODE.gap));
  const size = Math.min(NODE.widest, width / most - NODE.gap);
  // The top row starts in view, however far the rest scrolls.
  const spots = arrange(rows, edges, width, width / most, room / 2);
  const routes = edges.map((edge) => ({ ...edge, ...route(spots.get(edge.from), spots.get(edge.to), size) }));
  const height = Math.max(2 + (rows.length - 1) * ROW + NODE.height, ...routes.map(({ y }) => y + 10)) + 2;
  const lines = routes.map(line);
  const highlight = (id) => routes.forEach((edge, index) => lines[index].classList.toggle("dimmed", Boolean(id) && edge.from !== id && edge.to !== id));
  const node = ([id, { x, y }]) => {
    const presence = agents.find((agent) => agent.id === id)?.presence ?? "offline";
    const [on, off] = [() => highlight(id), () => highlight(null)];
    return h("a.graph-node", {
      href: withQuery("#/runs", { agent: id }), "data-presence": presence, title: `${id}: ${presence}`,
      style: { left: `${x - size / 2}px`, top: `${y}px`, width: `${size}px`, height: `${NODE.height}px` },
      onpointerenter: on, onfocus: on, onpointerleave: off, onblur: off,
    }, h("span.dot"), h("span.truncate", id));
  };
  const arrow = svg("marker", { id: "arrow", viewBox: "0 0 8 8", refX: 6, refY: 4, markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse", orient: "auto" },
    svg("path", { d: "M0 .5 7 4 0 7.5z" }));
  return h("div.graph-canvas", { style: { width: `${width}px` } },
    [...spots].map(node),
    svg("svg", { width, height, role: "group", "aria-label": "Delegations" }, arrow, lines));
}

/** The curve between two agents, and the point on it for the label. */
function route(from, to, size) {
  // Each end leans towards the other, so that lines which share an agent stay apart.
  const lean = Math.max(-size / 3, Math.min(size / 3, (to.x - from.x) / 7));
  const aside = to.y < from.y || (to.y === from.y && to.x < from.x) ? 16 : 0;
  const [x1, x2] = [from.x + lean + aside, to.x - lean + aside];
  const y1 = from.y + (to.y < from.y ? 0 : NODE.height);
  const y2 = to.y + (to.y > from.y ? -2 : NODE.height + 2);
  const bend = from.y === to.y ? y1 + 34 + aside * 1.5 : (y1 + y2) / 2;
  return { d: `M${x1} ${y1}C${x1} ${bend} ${x2} ${bend} ${x2} ${y2}`, x: (x1 + x2) / 2, y: (y1 + y2) / 8 + bend * 0.75 };
}

function line({ from, to, runs, allowed, d, x, y }) {
  const curve = svg("path", { d, "marker-end": "url(#arrow)" });
  if (!runs) return svg("g.graph-edge.unused", { role: "img" }, svg("title", `${from} may send to ${to}`), curve);
  const [label, name] = [count(runs), `${from} to ${to}: ${plural(runs, "run")}${allowed ? "" : ", no longer allowed"}`];
  const width = 14 + 7 * label.length;
  return svg("g.graph-edge", curve,
    svg("a", { href: withQuery("#/runs", { agent: to, sender: `agent:${from}` }), "aria-label": name },
      svg("title", name), svg("rect", { x: x - width / 2, y: y - 9, width, height: 18, rx: 9 }), svg("text", { x, y }, label)));
}
