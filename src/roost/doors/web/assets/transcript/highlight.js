// Colour for code. One rough lexer serves every language, and no pattern in it backtracks.

import { h, literal } from "../lib/dom.js";

const MAX_CHARACTERS = 20_000;
const HASH_COMMENTS = /^(pyi?|python|sh|bash|zsh|shell|ya?ml|toml|rb|ruby|dockerfile)$/i;
const SLASH_COMMENTS = /^([cm]?[jt]sx?|javascript|typescript|json|go|rs|rust|c|cc|cpp|h|hpp|cs|csharp|java|kt|kotlin|swift|php)$/i;
const KEYWORDS = new Set(`and as async await break case catch class const continue def do done elif else enum except
  export extends false False fi finally fn for from func function if impl import in interface is lambda let match mut
  new nil None not null or package private pub public raise return static struct switch then throw true True try type
  use var void while with yield`.split(/\s+/));

/** Nodes, or null for a language that it does not know. */
export function highlight(code, language) {
  return tokens(code, language)?.map(([text, kind]) => (kind ? h(`span.token-${kind}`, literal(text)) : literal(text))) ?? null;
}

/** [text, kind] pairs, or null for a language that it does not know. Plain text has no kind. */
export function tokens(code, language) {
  const comment = HASH_COMMENTS.test(language) ? /(?<!\S)#.*/ : SLASH_COMMENTS.test(language) && /\/\/.*/;
  if (!comment || code.length > MAX_CHARACTERS) return null;
  const pattern = new RegExp(`(${comment.source}|"(?:\\\\.|[^"\\\\\n])*"?|'(?:\\\\.|[^'\\\\\n])*'?|\\w+)`);
  return code.split(pattern).map((text, index) => [text, index % 2 === 1 && kindOf(text)]);
}

function kindOf(token) {
  if (/^[#/]/.test(token)) return "comment";
  if (/^["']/.test(token)) return "string";
  if (/^\d/.test(token)) return "number";
  return KEYWORDS.has(token) && "keyword";
}
