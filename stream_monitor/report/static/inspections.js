// Inspection checklists by alert subject and kind. They are general practice, not approved maintenance tasks.

const COMPRESSOR_INSPECTIONS = [
  "Ask about a bird strike, foreign objects, ice, a surge or dusty operation near the onset.",
  "Borescope the compressor for damaged or eroded blades, tip rubs and dirt.",
  "Check the rigging of the variable vanes, and that the handling bleeds close.",
  "If the loss was gradual, wash the engine: fouling recovers and erosion does not.",
];
const REAR_TURBINE_INSPECTIONS = [
  "Borescope the turbine for missing or damaged blades and vanes, and for worn tip seals.",
  "Look for metal in the exhaust, and review this spool's vibration.",
  "Check the clearance control valve and its ducts, where fitted.",
];
const AIR_DATA_INSPECTIONS = [
  "The engines moved together, so check the aircraft's temperature probes and its pitot and static ports.",
  "Ask about work on the air data computers or the recorder near the onset.",
  "Check the units and columns of the feed.",
];
const INSPECTIONS_BY_SUBJECT = new Map([
  ["fan", [
    "Ask about a bird strike or foreign objects near the onset.",
    "Inspect the fan blades for nicks, erosion and dirt, and the rub strip for wear.",
    "Inspect the outlet guide vanes and the bypass duct, and review fan vibration.",
  ]],
  ["lpc", COMPRESSOR_INSPECTIONS],
  ["ipc", COMPRESSOR_INSPECTIONS],
  ["hpc", COMPRESSOR_INSPECTIONS],
  ["hpt", [
    "Borescope the nozzle guide vanes, blades and shrouds for burning, cracks and lost tips.",
    "Inspect the combustor and fuel nozzles for a hot streak.",
    "Check the clearance control valve, and review EGT exceedances and core vibration.",
  ]],
  ["ipt", REAR_TURBINE_INSPECTIONS],
  ["lpt", REAR_TURBINE_INSPECTIONS],
  ["bleed_valve", [
    "Check that the handling bleed valves close fully, and test their actuators.",
    "Look for heat marks and leaks along the bleed, anti-ice and air-conditioning ducts.",
    "Check whether the aircraft flew with an unusual bleed or pack setting.",
  ]],
  ["divergence", [
    "See which engine moved: compare each engine's own deltas at the onset.",
    "If fuel flow and core speed moved with the EGT, look for a bleed leak and borescope the gas path.",
    "If one sensor moved alone, inspect its probe and harness.",
  ]],
  ["egt_margin", [
    "Check the trend against the other wing and the latest wash.",
    "Wash the engine if one is due, and check for bleed leaks.",
    "Use derated take-offs and cooler routes until the removal.",
  ]],
  ["egt_rise", [
    "See whether fuel flow rose too. If it did not, suspect the EGT probes and their harness.",
    "If it did, look for a bleed leak, and borescope the compressor and hot section without delay.",
    "Ask the crew about exceedances, surges and strikes.",
  ]],
]);
const INSPECTIONS_BY_KIND = {
  fault: [
    "Ask what was done near the onset: an unreported engine, module, probe or software change.",
    "Check the aircraft's air data, and the units and columns of the feed.",
    "If the data is valid and the shift stays, borescope the gas path.",
  ],
  sensor: [
    "Check that the feed still carries this value, in the same column and unit.",
    "Inspect the probe, its harness and connectors, and any sense line for leaks or water.",
    "After a replacement, send a sensor_change event, so that it gets a new baseline.",
  ],
  rul: [
    "Plan the removal against the lower end of the range, not the median.",
    "Look at component health for the module that drives it, and confirm by borescope.",
    "After the shop visit, send a shop_visit event.",
  ],
  margin: [ // a channel outside the gas path, such as oil pressure
    "Confirm the value with the next flight and the crew's reports.",
    "Follow the engine manual's troubleshooting for this parameter.",
  ],
  exceedance: [
    "Confirm the value and its duration from the flight recorder and the crew's report.",
    "Follow the engine manual's inspection for this exceedance before the next flight.",
    "If the other sensors disagree, also inspect the probe and its harness.",
  ],
  data: [
    "Check the engine's serial number: an unreported engine change often looks like this.",
    "Check the feed's units, columns and cycle counts, and the rejects.",
    "Send the corrected readings again, or void those that are wrong.",
  ],
};

/** A `fault` alert on a channel, such as vibration, has the channel as its subject and no causes. */
export function getInspections({ kind, subject, evidence }) {
  if (kind === "sensor" && subject === "air_data") return AIR_DATA_INSPECTIONS;
  if (kind === "sensor" || kind === "exceedance") return INSPECTIONS_BY_KIND[kind];
  const isChannelShift = kind === "fault" && "change" in evidence;
  return INSPECTIONS_BY_SUBJECT.get(subject) ?? INSPECTIONS_BY_KIND[isChannelShift ? "margin" : kind];
}
