// Fetches a session's work as files to show.

import { path, request } from "../lib/api.js";
import { parsePatch } from "./patch.js";

const ALL_LINES = 1_000_000;

/** The files of one `tree` of the work. */
export async function loadFiles(sessionId, tree, signal, more = []) {
  const query = new URLSearchParams([["tree", tree], ["binary", false], ...more]);
  const response = await request("GET", `${path`v1/sessions/${sessionId}/diff`}?${query}`, { signal });
  return parsePatch(await response.text());
}

/** One file, with all its unchanged lines. */
export async function loadWhole(sessionId, tree, file) {
  const names = [file.oldPath, file.path].filter(Boolean).map((name) => ["path", name]);
  const files = await loadFiles(sessionId, tree, undefined, [...names, ["context", ALL_LINES]]);
  return files.find((found) => found.path === file.path);
}
