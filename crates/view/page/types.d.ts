// The shapes that the modules share. Those that the server sends are made in src/session.rs.

/** The text of each option that is set, by its name. */
type Settings = Record<string, string>;
type Pair = [number, number];

/** Evenly spaced pixels along one axis. Places count unbinned pixels, or views. */
interface Ruler {
  first: number;
  step: number;
  count: number;
}

interface Flag {
  name: string;
  help: string;
  value_name: string;
  section: string;
  is_switch: boolean;
  /** For an option that takes a file: what else it may be set to. */
  words: string[] | null;
}

interface About {
  identity: string;
  name: string;
  folder: string;
  settings: Settings;
  flags: Flag[];
  /** Null for a scan. */
  volume: { times: number; parameters: Record<string, unknown> } | null;
}

interface Warning {
  code: string;
  message: string;
}

interface ScanFacts {
  /** Rows, views and columns. */
  shape: [number, number, number];
  /** What the file says, and what was found from the samples. */
  stated: Settings;
  found: Settings;
  parameters: Record<string, unknown>;
  degrees: number | null;
  backend: string | null;
  method: string | null;
  warnings: Warning[];
  notes: string[];
}

interface Header {
  index: number;
  /** The axis that is cut, and those that run down and across. */
  rulers: [Ruler, Ruler, Ruler];
  /** The picture's own rows and columns, which are fewer if it is coarse. */
  pixels: [Ruler, Ruler];
  unit: string;
  pixel_size_cm: number | null;
  levels: { offset: number; step: number } | null;
  scan: ScanFacts | null;
}

interface Picture extends Header {
  values: Float32Array;
}

interface RefusalFields {
  kind: "failed" | "waiting" | "superseded" | "lost";
  message: string;
  option: string | null;
  remedies: string[];
}

interface Finding extends Warning {
  confidence: string;
  option: string | null;
  settings: Settings;
}

interface Arrival {
  /** Which scan it is, of several that follow each other, and how often more has arrived. */
  scan: number;
  generation: number;
  views: number;
  planned: number | null;
  is_complete: boolean;
  waiting_for: string | null;
}

interface Job {
  number: number;
  output: string;
  state: "running" | "done" | "cancelled" | "failed";
  stage: string;
  done: number;
  total: number;
  warnings: string[];
  shape: number[] | null;
  seconds: number | null;
  refusal: RefusalFields | null;
}

interface Status {
  arrival: Arrival | null;
  job: Job | null;
}

type PaneName = "xy" | "xz" | "yz" | "projection" | "sinogram";
type AxisName = "x" | "y" | "z" | "view" | "row" | "column";
type Comparison = "current" | "pinned" | "difference";

/** A line of two places, each down and across. */
type Line = [Pair, Pair];

/** What survives a reload. */
interface Choices {
  settings: Settings;
  pinned: Settings | null;
  comparison: Comparison;
  main: PaneName;
  isCorrected: boolean;
  /** The crosshair. An axis without a place is at its middle. */
  place: Partial<Record<AxisName, number>>;
  time: number;
  /** For each kind of picture and unit. One that has none has it chosen from the picture. */
  windows: Record<string, Pair | undefined>;
  /** The profile runs through the crosshair, or along a line that was drawn. */
  profile: { pane: PaneName; along: "across" | "down" | Line } | null;
}

/** A picture that a pane should show. */
interface Wish {
  scan: number;
  cut: string;
  place: number | null;
  time: number;
  settings: Settings;
}

/** A slider's ends and its step. Without a step, it is logarithmic. */
type Scale = [number, number, number?];

interface Control {
  name: string;
  label: string;
  /** It sets only this number of a list. */
  part?: number;
  scale?: Scale | ((value: number, columns: number) => Scale);
  choices?: string[];
  /** What an empty field means, unless the scan says. */
  usual?: string;
  /** The unit of a number that the slider gives, unless the value has one. */
  unit?: string;
  hasAuto?: boolean;
  /** Whether a change would have the axis sought again, which is too slow to follow a drag. */
  movesAxis?: boolean;
}
