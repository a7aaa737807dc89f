// The URL fragment holds the view and its settings, so that a reload, a bookmark and Back keep them.

import { useEffect, useLayoutEffect, useState } from "preact/hooks";

const VIEW_PARAMETERS = ["view", "type", "engine", "alert"];

const readRoute = () => new URLSearchParams(location.hash.slice(1));
const getViewKey = (route) => JSON.stringify(VIEW_PARAMETERS.map((name) => route.get(name)));
const visits = new Map(); // by view key: the fragment, scroll position and focused link when it was left

/** Returns the fragment of a fleet-wide view, with the settings that it last had. */
export function buildViewHash(view) {
  const route = new URLSearchParams(view ? { view } : {});
  return visits.get(getViewKey(route))?.hash ?? `#${route}`;
}

/** Returns the fragment of the engine's view, or of an alert's view if `alertId` is given. */
export function buildEngineHash(engine, alertId) {
  const route = { type: engine.engine_type, engine: engine.engine_id };
  return `#${new URLSearchParams(alertId ? { ...route, alert: alertId } : route)}`;
}

/** Returns the route, and a function that changes its settings without adding to the history. */
export function useRoute() {
  const [{ route, arrival }, setState] = useState({ route: readRoute() });
  useEffect(() => {
    history.scrollRestoration = "manual";
    history.replaceState({ isVisited: true }, "");
    addEventListener("hashchange", ({ oldURL }) => {
      const hash = new URL(oldURL).hash || "#";
      const focusedLink = document.activeElement.closest("main a")?.getAttribute("href");
      visits.set(getViewKey(new URLSearchParams(hash.slice(1))), { hash, scrollY, focusedLink });
      const isTraversal = Boolean(history.state?.isVisited); // by Back or Forward
      history.replaceState({ isVisited: true }, "");
      setState({ route: readRoute(), arrival: { isTraversal } });
    });
  }, []);
  useLayoutEffect(() => {
    if (!arrival) return;
    const visit = arrival.isTraversal || !route.has("engine") ? visits.get(getViewKey(route)) : null;
    const links = arrival.isTraversal && visit?.focusedLink ? [...document.querySelectorAll("main a")] : [];
    const link = links.find((anchor) => anchor.getAttribute("href") === visit.focusedLink);
    scrollTo(0, visit?.scrollY ?? 0);
    (link ?? document.getElementById("title"))?.focus({ preventScroll: !link });
  }, [arrival]);

  const updateSettings = (settings) => {
    const updated = readRoute();
    for (const [name, value] of Object.entries(settings)) {
      if (value == null || value === "") updated.delete(name);
      else updated.set(name, value);
    }
    history.replaceState(history.state, "", `#${updated}`);
    setState((state) => ({ ...state, route: updated }));
  };
  return [route, updateSettings];
}
