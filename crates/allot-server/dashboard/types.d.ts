// The parts of the API that the dashboard reads. proto/allot/v1 documents them.

declare const uPlot: typeof import("uplot");

type Time = string;

interface Counts {
  admitted: number;
  throttled: number;
  cut_off: number;
  missing_dimension: number;
}

interface Coverage {
  since: Time;
  until: Time;
  now: Time;
  stale: boolean;
  gaps: string[];
  region: string;
}

interface LimitSpec {
  rate: string;
  burst?: number;
  algorithm: string;
  scope: string;
}

interface BucketUsage {
  key: { dimension: string; value?: string }[];
  overflow: boolean;
  counts: Counts;
  throttled_share: number;
  last_throttled_at?: Time;
  limit?: LimitSpec;
}

interface RuleUsage {
  rule: string;
  shadow: boolean;
  version: number;
  counts: Counts;
  keys: BucketUsage[];
  throttled_keys: number;
  key_slack: number;
  points: { admitted: number; throttled: number }[];
}

interface Usage {
  coverage: Coverage;
  rules: RuleUsage[];
  step_seconds: number;
}

interface Episode {
  rule: string;
  shadow: boolean;
  shared: boolean;
  began_at: Time;
  usage: BucketUsage;
  explanation: string[];
}

interface Edge {
  id: string;
  name: string;
  connected: boolean;
  heard_at: Time;
  rules_current: boolean;
  health?: {
    version: string;
    wallets: number;
    waited: number;
    outage_decisions: number;
    rule_decisions: number;
  };
}

interface NodeStatus {
  id: number;
  address: string;
  role: string;
  error: string;
  version: string;
  term: number;
  applied_index: number;
  log_bytes: number;
  snapshot_bytes: number;
}

interface Stamp {
  time: Time;
  author: string;
  reason: string;
}

interface Version {
  number: number;
  since: Time;
  rule?: {
    service: string;
    api: string[];
    per: string[];
    limit: LimitSpec;
    description: string;
    mode: string;
  };
  template?: { limits: Record<string, LimitSpec> };
  tenant?: { template: string; overrides: Record<string, LimitSpec> };
  dimension?: object;
}

interface Item {
  kind: string;
  name: string;
  enforced?: Version;
  shadow?: Version;
  promotable_at?: Time;
  revision: number;
  action: string;
  rolled_back_to?: number;
  forced: boolean;
  stamp: Stamp;
}

interface Override {
  id: string;
  rule: string;
  action: { limit?: LimitSpec; multiply?: string; disable?: boolean };
  key: Record<string, string>;
  region: string;
  state: string;
  expires_at: Time;
  replicated: boolean;
  events: { kind: string; stamp: Stamp }[];
}

interface Region {
  name: string;
  state: string;
  problem: string;
  heard_ago?: string;
  even_share: number;
  wave: number;
  revision: number;
  revisions_behind: number;
}

interface Rollout {
  revision: number;
  state: string;
  stamp: Stamp;
  change_count: number;
  first_change: string;
  wave: number;
  waves: number;
  bake_remaining?: string;
  note: string;
  regions: { region: string; released: boolean; arrived: boolean }[];
}

interface BucketState {
  limit: { limit: LimitSpec };
  regions: {
    region: string;
    problem: string;
    share: number;
    demand_per_second: number;
    throttling: boolean;
  }[];
}

/** What each method answers. */
interface Api {
  "RegionService/ListRegions": { regions: Region[] };
  "RegionService/ListRollouts": { rollouts: Rollout[] };
  "AdminService/GetBucket": { rule: string; key: Record<string, string>; enforced?: BucketState };
  "UsageService/GetUsage": Usage;
  "UsageService/Why": {
    coverage: Coverage;
    summary: string;
    throttled: number;
    episodes: Episode[];
    episode_count: number;
  };
  "UsageService/ListEdges": {
    coverage: Coverage;
    edges: Edge[];
    connected_count: number;
    silent_count: number;
  };
  "ClusterService/GetStatus": { region: string; term: number; leader?: number; nodes: NodeStatus[] };
  "AdminService/ListItems": { items: Item[]; next_page_token: string };
  "AdminService/GetItem": {
    item: Item;
    template_limits: Record<string, LimitSpec>;
    tenant_overrides: Record<string, LimitSpec>;
    tenant_override_count: number;
    emergency_overrides: Override[];
  };
  "AdminService/GetHistory": { records: Item[]; next_page_token: string };
  "AdminService/ListOverrides": { overrides: Override[]; next_page_token: string };
}

type Child = Node | string | false | undefined | Child[];

interface Page {
  title: string;
  /** What does not depend on an answer, and so stays when there is an error. */
  head(query: URLSearchParams): Child;
  body(query: URLSearchParams): Promise<Child>;
}
