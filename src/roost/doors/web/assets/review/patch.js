// Reads a patch as git writes it. A file's lines are read only when they are wanted.

const HUNK = /^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@ ?(.*)$/s;
const ESCAPES = { a: 7, b: 8, t: 9, n: 10, v: 11, f: 12, r: 13 };
const CONTEXT_LINES = 3;

/**
 * Gives {path, oldPath, status, oldMode, mode, isBinary, version, added, removed, size, body} for each file,
 * with a folder's files together. `version` changes whenever the file's change does.
 */
export function parsePatch(text) {
  const files = new Map();
  // Each line of a hunk starts with a mark, so no file's content can pass for a heading.
  for (const part of `\n${text}`.split("\ndiff --git ").slice(1)) {
    const file = parseFile(part);
    files.set(file.path, files.has(file.path) ? retyped(files.get(file.path), file) : file);
  }
  const order = (a, b) => (a < b ? -1 : Number(a > b));
  return [...files.values()].sort((a, b) => order(folderOf(a.path), folderOf(b.path)) || order(a.path, b.path));
}

export const folderOf = (path) => path.slice(0, path.lastIndexOf("/") + 1);

function parseFile(part) {
  const start = part.indexOf("\n@@ ");
  const [names, ...head] = (start < 0 ? part : part.slice(0, start)).split("\n");
  const body = start < 0 ? "" : part.slice(start + 1).replace(/\n$/, "");
  const value = (name) => head.find((line) => line.startsWith(`${name} `))?.slice(name.length + 1);
  const [blobs, keptMode] = value("index")?.split(" ") ?? [];
  const [created, deleted, renamed] = [value("new file mode"), value("deleted file mode"), value("rename to")];
  // Unless it was renamed, the heading holds one name twice.
  const path = renamed ? unquote(renamed) : unquote(names.slice((names.length + 1) / 2)).slice("b/".length);
  const oldPath = renamed ? unquote(value("rename from")) : null;
  const [oldMode, mode] = [deleted ?? value("old mode") ?? keptMode, created ?? value("new mode") ?? keptMode];
  return {
    path, oldPath, oldMode, mode, body,
    status: created ? "added" : deleted ? "deleted" : renamed ? "renamed" : "modified",
    isBinary: head.some((line) => line === "GIT binary patch" || line.startsWith("Binary files ")),
    version: [blobs, mode, oldPath].join(),
    added: occurrences(body, "\n+"), removed: occurrences(body, "\n-"), size: body ? occurrences(body, "\n") + 1 : 0,
  };
}

/** Git writes a file that became a link, or the other way round, as one that is deleted and one that is added. */
function retyped(before, after) {
  return {
    ...after, status: "modified", oldMode: before.oldMode, removed: before.removed, size: before.size + after.size,
    isBinary: before.isBinary || after.isBinary, body: [before.body, after.body].filter(Boolean).join("\n"),
  };
}

function occurrences(text, part) {
  let count = 0;
  for (let at = text.indexOf(part); at >= 0; at = text.indexOf(part, at + 1)) count++;
  return count;
}

/** Git puts an unusual name in quotes, with its bytes escaped as in C. */
function unquote(name) {
  if (!name.startsWith('"')) return name;
  const bytes = name.slice(1, -1).split(/\\([0-7]{3}|.)/).flatMap((part, index) => {
    if (index % 2 === 0) return [...new TextEncoder().encode(part)];
    return part.length === 3 ? parseInt(part, 8) : ESCAPES[part] ?? part.charCodeAt(0);
  });
  return new TextDecoder().decode(Uint8Array.from(bytes));
}

/**
 * Gives a file's lines as {mark, text, old, new, lacksNewline, change, place}. `old` and `new` are its numbers, where it has them.
 * `change` is {removed, added}: the changed lines that stand together with it. `place` is its index there.
 * What the patch leaves out is {mark: "@", text, old, new, count}. After the last hunk, `count` is Infinity.
 */
export function parseLines({ body }) {
  const lines = [];
  let [old, now, change] = [1, 1, null];
  for (const line of body ? body.split("\n") : []) {
    const [mark, text] = [line[0] ?? " ", line.slice(1)];
    if (mark === "\\") {
      lines.at(-1).lacksNewline = true;
    } else if (mark === "@") {
      const [, oldStart, oldCount, start, count, heading] = line.match(HUNK);
      // A side with no lines names the line before.
      const [oldFirst, first] = [Number(oldStart) + (oldCount === "0"), Number(start) + (count === "0")];
      if (first > now) lines.push({ mark, text: heading, old, new: now, count: first - now });
      [old, now, change] = [oldFirst, first, null];
    } else if (mark === " ") {
      lines.push({ mark, text, old: old++, new: now++ });
      change = null;
    } else {
      change ??= { removed: [], added: [] };
      const side = mark === "+" ? change.added : change.removed;
      side.push({ mark, text, change, place: side.length, ...(mark === "+" ? { new: now++ } : { old: old++ }) });
      lines.push(side.at(-1));
    }
  }
  const ending = lines.slice(-CONTEXT_LINES).filter((line) => line.mark === " " && !line.lacksNewline);
  if (ending.length === CONTEXT_LINES) lines.push({ mark: "@", text: "", old, new: now, count: Infinity });
  return lines;
}
