// Keeps the keyboard's place when a part of the page is drawn anew.

const FOCUSABLE = "a, button, summary, [tabindex]";

const identity = (element) => element.dataset.key ?? element.getAttribute("href") ?? element.ariaLabel ?? element.textContent;

/** Focuses the one control in `area` that stands for `old`, or else `fallback`. */
export function refocus(old, area, fallback) {
  const alike = [...area.querySelectorAll(FOCUSABLE)].filter((other) => identity(other) === identity(old));
  (alike.length === 1 ? alike[0] : fallback)?.focus({ preventScroll: true });
}
