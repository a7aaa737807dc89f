// Loads the API's answers: from the server, or from the copies that report.html embeds.

import { useEffect, useState } from "preact/hooks";
import { formatUnit } from "formatting";
import { decodeSeries } from "time_series";

const REFRESH_INTERVAL_MS = 5000;
const PENDING_REFRESH_INTERVAL_MS = 1000; // while a write waits for the daemon
const REQUEST_TIMEOUT_MS = 30000;
const MAX_CACHED_ENGINES = 8;

/** An answer whose status is not 2xx. Its message is the server's. */
export class ApiError extends Error {}

async function requestJson(path, parameters, options) {
  const url = `api/v1/${path}${parameters ? `?${new URLSearchParams(parameters)}` : ""}`;
  const response = await fetch(url, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS), ...options });
  if (response.ok) return response.json();
  const { detail = `status ${response.status}`, extra = [] } = await response.json().catch(() => ({}));
  throw new ApiError(extra[0] ? `${extra[0].key}: ${extra[0].message}` : detail);
}

const getEngineParameters = ({ engine_type, engine_id }) => ({ engine_type, engine_id });

const liveSource = {
  isLive: true,
  loadStatus: () => requestJson("status"),
  loadEngines: () => requestJson("engines"),
  loadPlans: () => requestJson("planning"),
  loadWrites: () => requestJson("writes"),
  loadMargins: (engine_type) => requestJson("margins", { engine_type }),
  loadDetail: (engine) => requestJson("engine", getEngineParameters(engine)),
  loadSeries: (engine) => requestJson("series", getEngineParameters(engine)),
  loadAssessments: (engine, cycle) => requestJson("assessments", { ...getEngineParameters(engine), from_cycle: cycle, to_cycle: cycle }),
  sendEvent: (event, token) =>
    requestJson("events", null, {
      method: "POST",
      headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
      body: JSON.stringify(event),
    }),
};

function createEmbeddedSource() {
  const linesByBlock = {};
  const readLine = async (block, index = 0) => {
    linesByBlock[block] ??= document.getElementById(`${block}-data`).textContent.split("\n");
    return JSON.parse(linesByBlock[block][index] || "null");
  };
  return {
    loadStatus: () => readLine("status"),
    loadEngines: () => readLine("engines"),
    loadPlans: () => readLine("planning"),
    loadMargins: async (engineType) => new Map(Object.entries(await readLine("margins"))).get(engineType) ?? [],
    loadDetail: (engine) => readLine("detail", engine.rank),
    loadSeries: (engine) => readLine("series", engine.rank), // null if it was omitted for the size limit
  };
}

export const dataSource = document.getElementById("status-data") ? createEmbeddedSource() : liveSource;

export const isSameEngine = (a, b) => a.engine_id === b.engine_id && a.engine_type === b.engine_type;
export const getEngineKey = ({ engine_type, engine_id }) => JSON.stringify([engine_type, engine_id]);

/** Names come from users, so maps replace the objects, whose prototype has keys of its own. */
function convertTypeInfo({ units = {}, noise = {}, reference = {}, components = [], egt, life_event }, isKnown) {
  const convertToMap = (object) => new Map(Object.entries(object));
  const info = { units: convertToMap(units), noise: convertToMap(noise), reference: convertToMap(reference) };
  return { ...info, components, egt, lifeEvent: life_event, marginUnit: formatUnit(info.units.get(egt)), isKnown };
}

async function loadFleet() {
  const status = await dataSource.loadStatus();
  const canWrite = status.write_access !== "off";
  // The writes are loaded first, so that one never shows as applied before its effect does.
  const writes = canWrite ? await dataSource.loadWrites() : [];
  const engines = await dataSource.loadEngines();
  const types = new Map(Object.entries(status.types).map(([name, info]) => [name, convertTypeInfo(info, true)]));
  const unknownType = convertTypeInfo({}, false);
  engines.forEach((engine, rank) => Object.assign(engine, { rank, type: types.get(engine.engine_type) ?? unknownType }));
  const typeNames = [...new Set(engines.map((engine) => engine.engine_type))].sort();
  return { status, engines, writes, canWrite, typeNames };
}

/** Returns the fleet, the error of the last attempt to load it, and a function that loads it now. */
export function useFleet() {
  const [{ fleet, error }, setState] = useState({});
  const [requestCount, setRequestCount] = useState(0);
  const refreshFleet = () => setRequestCount((count) => count + 1);
  useEffect(() => {
    let timer;
    let isCurrent = true;
    const scheduleRefresh = (delay) => dataSource.isLive && (timer = setTimeout(refreshFleet, delay));
    loadFleet().then(
      (loaded) => {
        if (!isCurrent) return;
        setState({ fleet: loaded });
        const hasPendingWrite = loaded.status.notices.length === 0 && loaded.writes.some(({ status }) => status === "pending");
        scheduleRefresh(hasPendingWrite ? PENDING_REFRESH_INTERVAL_MS : REFRESH_INTERVAL_MS);
      },
      (failure) => {
        if (!isCurrent) return;
        setState((state) => ({ ...state, error: failure }));
        scheduleRefresh(REFRESH_INTERVAL_MS);
      },
    );
    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [requestCount]);
  return { fleet, error, refreshFleet };
}

/**
 * Returns the result of `load`, or undefined until there is one or if `key` is null. When `version`
 * changes, the previous result is returned until the new one arrives. A failure is retried.
 */
export function useResource(key, version, load) {
  const [result, setResult] = useState({});
  useEffect(() => {
    if (key == null) return;
    let timer;
    let isCurrent = true;
    const attemptLoad = () =>
      load().then(
        (value) => isCurrent && setResult({ key, value }),
        (error) => {
          if (!dataSource.isLive) throw error;
          if (isCurrent) timer = setTimeout(attemptLoad, REFRESH_INTERVAL_MS);
        },
      );
    attemptLoad();
    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [key, version]);
  return result.key === key ? result.value : undefined;
}

const engineCache = new Map(); // lets Back show a view at once, which restores its scroll position

/** Returns { detail, series, divergence }, or undefined. `series` is null if report.html omits it. */
export function useEngineData(engine) {
  const key = engine ? getEngineKey(engine) : null;
  const loadEngineData = async () => {
    const [detail, encoded] = await Promise.all([dataSource.loadDetail(engine), dataSource.loadSeries(engine)]);
    const data = {
      detail: { alerts: [], events: [], ...detail },
      series: encoded && (encoded.assessments ?? []).map(decodeSeries),
      divergence: (encoded?.divergence ?? []).map(decodeSeries),
    };
    engineCache.delete(key);
    engineCache.set(key, data);
    if (engineCache.size > MAX_CACHED_ENGINES) engineCache.delete(engineCache.keys().next().value);
    return data;
  };
  return useResource(key, engine?.updated_at, loadEngineData) ?? engineCache.get(key);
}
