// Keeps the dashboard up to date while it can be seen. The server sends HTML that it has escaped.
(() => {
  const find = (selector) => document.querySelector(selector);
  const shown = new Map();
  const faults = new Map();

  function fill(name, html) {
    const place = find(`[data-place="${name}"]`);
    const selection = getSelection();
    const copying = !selection.isCollapsed && place.contains(selection.anchorNode);
    if (shown.get(name) === html || copying) return;
    const key = (details) => details.closest("[id]").id;
    const open = new Set([...place.querySelectorAll("details[open]")].map(key));
    const focused = place.contains(document.activeElement) && key(document.activeElement);
    const scrolled = place.querySelector(".scroller")?.scrollLeft;
    if (place.matches(":hover")) moorage.showTip(null);
    moorage.unmount(place);
    place.innerHTML = html;
    for (const details of place.querySelectorAll("details")) {
      details.open = open.has(key(details));
      if (key(details) === focused) details.firstElementChild.focus({ preventScroll: true });
    }
    // On a narrow screen, the timeline opens at the present.
    place.querySelector(".scroller")?.scrollTo(scrolled ?? 1e6, 0);
    moorage.mount(place);
    shown.set(name, html);
  }

  function tell() {
    const fault = [...faults.values()].find(Boolean);
    const locked = fault === "Locked";
    find("#locked").hidden = !locked;
    find("#board").hidden = locked || !shown.size;
    find("#pulse").className = fault ? "bad" : "good";
    if (find("#pulse").textContent !== (fault ?? "Live")) find("#pulse").textContent = fault ?? "Live";
  }

  // Gives the HTML by place, or a few words on what is wrong.
  async function ask(path) {
    const token = new URLSearchParams(location.hash.slice(1)).get("token") ?? "";
    const headers = { Authorization: `Bearer ${encodeURIComponent(token)}` };
    try {
      const answer = await fetch(path, { headers, signal: AbortSignal.timeout(30_000) });
      if (answer.ok) return { places: await answer.json() };
      return { fault: answer.status === 401 ? "Locked" : `The server answers ${answer.status}` };
    } catch {
      return { fault: "The server does not answer" };
    }
  }

  // Gives a function that asks at once, and then again after each pause.
  function follow(path, seconds) {
    let timer, latest = 0;
    return async function refresh() {
      clearTimeout(timer);
      const turn = ++latest;
      if (document.hidden) return;
      const { places = {}, fault } = await ask(path());
      if (turn !== latest) return;
      if (fault !== "Locked") timer = setTimeout(refresh, 1000 * seconds);
      faults.set(path, fault);
      for (const [name, html] of Object.entries(places)) fill(name, html);
      tell();
    };
  }

  const present = follow(() => "present", 2);
  const past = follow(() => `past/${find(".spans :checked").value}`, 5);
  const both = () => [present(), past()];
  find(".spans").addEventListener("change", past);
  document.addEventListener("visibilitychange", both);
  addEventListener("hashchange", both);
  both();
})();
