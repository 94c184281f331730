// What people and models wrote, for places that draw no Markdown.

import { h } from "./dom.js";

// It ends before the punctuation of the sentence around it.
const ADDRESS = /(https?:\/\/(?:[\w\-.~:/?#@!$&*+,;=%]|\([\w\-.%]*\))*(?:[\w/=#-]|\([\w\-.%]*\)))/;

/** Gives one line of a list without the marks of Markdown. What may be meant as written stays, such as `a*b` or `__init__`. */
export function plain(markdown) {
  return markdown
    .replace(/```\w*/g, "")
    .replace(/!?\[([^[\]]+)\]\([^()\s]+\)/g, "$1")
    .replace(/^(#|>) |(?<=^|\s)#{2,6} /gm, "")
    .replace(/`([^`]+)`|(?<![\w*/])(\*\*|~~|\*)(?=[^\s*/.])([^*~]*[^\s*~/])\2(?![\w*])/g, (_, code, mark, marked) => code ?? marked.replaceAll("`", ""))
    .trim();
}

export const outsideLink = (href, ...children) => h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children);

/** Gives the text with each web address in it as a link. */
export const linked = (text) => text.split(ADDRESS).map((part, index) => (index % 2 ? outsideLink(part, part) : part));
