// Keeps the keyboard's place when a part of the page is drawn anew.

const FOCUSABLE = "a, button:enabled, select, summary, [tabindex]";

const identity = (element) => element.dataset.key ?? element.getAttribute("href") ?? element.ariaLabel ?? element.textContent;

/** Focuses the one control in `area` that stands for `old`, or else `fallback`. */
export function refocus(old, area, fallback) {
  const alike = [...area.querySelectorAll(FOCUSABLE)].filter((other) => identity(other) === identity(old));
  (alike.length === 1 ? alike[0] : fallback)?.focus({ preventScroll: true });
}

/** The message box, unless a second Enter would send a draft there, or a phone's keyboard would come up. */
function focusAfter(card) {
  const view = card.closest(".page");
  const box = view.querySelector(".composer textarea");
  return box && !box.value && !view.querySelector(".composer .chip") && matchMedia("(pointer: fine)").matches ? box : view.querySelector(".page-scroll");
}

/** Awaits `decide()`, and then moves the focus on from `card`, which is about to go. */
export async function leaveCard(card, decide) {
  const next = focusAfter(card);
  await decide();
  if (card.contains(document.activeElement) || document.activeElement === document.body) next.focus({ preventScroll: true });
  card.querySelector("fieldset").disabled = true;
}
