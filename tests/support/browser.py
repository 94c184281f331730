"""The system's Chromium and Firefox, driven by Playwright."""

import contextlib

from playwright.sync_api import expect, sync_playwright

from support.system import need

DESKTOP = {"viewport": {"width": 1360, "height": 860}}
PHONE = {"viewport": {"width": 390, "height": 800}, "is_mobile": True, "has_touch": True}
FIREFOX = {
    "network.dns.disabled": True,
    "ui.prefersReducedMotion": 1,
    # With no screen it finds no mouse, and the page would take it for a phone.
    "ui.primaryPointerCapabilities": 6,
    "ui.allPointerCapabilities": 6,
    # Fewer processes start faster.
    "dom.ipc.processPrelaunch.enabled": False,
    "fission.autostart": False,
}
# Each new window would spend a second on the pages of its address bar, and on a spare process.
CHROMIUM_OFF = ["WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "SpareRendererForSitePerProcess"]
# The list replaces Playwright's own, so it has those that Playwright depends on.
CHROMIUM_OFF += ["AvoidUnnecessaryBeforeUnloadCheckSync", "DestroyProfileOnBrowserClose"]
CHROMIUM_OFF += ["BlockOriginHeaderModificationOnRedirect", "AvoidCorsURLLoaderRestartOnRedirect"]
CHROMIUM_OFF += ["HttpsUpgrades", "PaintHolding", "ThirdPartyStoragePartitioning", "Translate"]
CHROMIUM_OFF += ["MediaRouter", "DialMediaRouteProvider", "GlobalMediaControls", "LensOverlay"]
CHROMIUM_OFF += ["OptimizationHints", "NetworkTimeServiceQuerying", "AimEnabled"]

expect.set_options(timeout=30_000)


def launch(playwright, name):
    """Starts a browser that looks up no names, so that a page can reach only this machine."""
    if name == "firefox":
        # This channel speaks WebDriver BiDi, and so needs no Firefox of Playwright's own.
        return playwright.firefox.launch(
            channel="moz-firefox", executable_path=need("firefox-esr"), firefox_user_prefs=FIREFOX
        )
    arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu"]
    arguments.append(f"--disable-features={','.join(CHROMIUM_OFF)}")
    return playwright.chromium.launch(executable_path=need("chromium"), args=arguments)


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield launch(playwright, "chromium")


class Visitor:
    """Opens pages, each with cookies of its own, and notes what their consoles complain of."""

    def __init__(self, browser):
        self.browser = browser
        self.complaints = []
        self.tolerated = []
        self._contexts = []

    def __call__(self, server, path="/", **options):
        """A page at `#path`, signed in as whoever holds `server`."""
        page = self.blank(**options)
        proof = {"token": server.token}
        csrf = page.request.post(f"{server.url}/sign-in", data=proof).json()["csrf"]
        page.add_init_script(f"localStorage[`roost.csrf:${{location.pathname}}`] ??= {csrf!r}")
        page.goto(f"{server.url}/#{path}")
        return page

    def blank(self, **options):
        # Drawing spinners without a GPU would take most of a test's processor time.
        if self.browser.browser_type.name == "chromium":
            options["reduced_motion"] = "reduce"
        context = self.browser.new_context(**DESKTOP | options)
        self._contexts.append(context)
        context.on("weberror", lambda error: self.complaints.append(str(error.error)))
        context.on("console", self._note)
        return context.new_page()

    def tolerate(self, *texts):
        """Chromium logs each request that fails, such as "status of 404" or "net::ERR_"."""
        self.tolerated += texts

    def take_complaints(self):
        noted, self.complaints = self.complaints, []
        return [c for c in noted if not any(t in c for t in self.tolerated)]

    def close(self):
        complaints = self.take_complaints()
        for context in self._contexts:
            context.close()
        assert not complaints, complaints

    def _note(self, message):
        # Leaving a page or signing out can meet a socket that is still opening, and the browser
        # logs that. test_live_pages.py checks that the sockets work.
        is_about_socket = "ws://" in message.text
        if message.type in ("error", "warning") and not is_about_socket:
            self.complaints.append(f"{message.text} ({message.location['url']})")
