// A card for each node; or, when nodes are many, a square whose tooltip is that card.
moorage.drawers.placement = (part, data) => {
  const MOST_TENANTS = 30;
  const MOST_LEVELS = 3;
  const { element } = moorage;
  const racks = part.querySelector(".racks");
  const search = part.querySelector("input");
  const cells = new Map();
  const drawn = data.columns.filter(({ capacity }) => capacity.some(Boolean)).slice(0, MOST_LEVELS);
  let sought = new Set();

  const fullness = ({ used, capacity }, node) => (capacity[node] ? used[node] / capacity[node] : 0);

  function gauge(column, node) {
    const [used, capacity] = [column.used[node], column.capacity[node]];
    if (!used && !capacity) return [];
    const fill = element("i");
    fill.style.width = `${100 * fullness(column, node)}%`;
    const amount = moorage.number(used) + (capacity ? ` of ${moorage.number(capacity)}` : "");
    const meter = capacity ? element("div", "meter", fill) : element("span", "", "no limit");
    return [element("span", "", column.name), meter, element("span", "", amount + column.unit)];
  }

  function tenants(node) {
    const counts = new Map();
    for (const service of data.tenants[node]) counts.set(service, (counts.get(service) ?? 0) + 1);
    if (!counts.size) return [element("span", "muted", `No ${data.noun}`)];
    const shown = [...counts].sort(([a], [b]) => sought.has(b) - sought.has(a)).slice(0, MOST_TENANTS);
    const chips = shown.map(([service, count]) => {
      const name = data.services[service] + (count > 1 ? ` ×${count}` : "");
      return element("span", sought.has(service) ? "tenant found" : "tenant", name);
    });
    const rest = counts.size - shown.length;
    return rest ? [...chips, element("span", "muted", `and ${rest} more`)] : chips;
  }

  function card(node) {
    const gauges = element("div", "gauges", ...data.columns.flatMap((column) => gauge(column, node)));
    const name = element("b", "", data.nodes[node]);
    return element("div", "node", name, gauges, element("div", "tenants", ...tenants(node)));
  }

  function cell(node) {
    const made = element("i", "cell");
    drawn.forEach((column, place) => {
      // A node that holds anything must not look empty.
      const height = column.used[node] ? `max(1px, ${100 * fullness(column, node)}%)` : "0%";
      made.style.setProperty(`--level${place}`, height);
    });
    cells.set(made, node);
    return made;
  }

  // A whole name finds only what has that name, so `web1` does not find `web10`.
  function matches(names, text) {
    const lowered = names.map((name) => name.toLowerCase());
    const fits = lowered.includes(text) ? (name) => name === text : (name) => name.includes(text);
    return new Set(text ? lowered.flatMap((name, index) => (fits(name) ? [index] : [])) : []);
  }

  function find() {
    const text = search.value.trim().toLowerCase();
    const found = matches(data.nodes, text);
    sought = matches(data.services, text);
    data.tenants.forEach((held, node) => held.some((each) => sought.has(each)) && found.add(node));
    for (const [made, node] of cells) made.classList.toggle("found", found.has(node));
    racks.classList.toggle("searching", text !== "");
    part.querySelector("output").value = text && `${moorage.number(found.size)} of ${moorage.number(data.nodes.length)} nodes`;
  }

  const largest = data.racks.reduce((most, [, nodes]) => Math.max(most, nodes.length), 0);
  for (const [name, nodes] of data.racks) {
    const members = element("div");
    for (const node of nodes) members.append(data.cards ? card(node) : cell(node));
    const rack = element("div", "rack", name && element("h3", "", name), members);
    rack.style.setProperty("--nodes", nodes.length);
    if (data.racks.length > 1) rack.style.setProperty("--across", Math.ceil(Math.sqrt(2 * largest)));
    racks.append(rack);
  }
  if (data.cards) return;
  const side = Math.max(8, Math.min(32, Math.floor(Math.sqrt(250_000 / data.nodes.length))));
  racks.style.setProperty("--side", `${side}px`);
  racks.style.setProperty("--levels", drawn.length);
  part.querySelector(".legend").append(...drawn.map(({ name }) => element("span", "", name)));
  search.addEventListener("input", find);
  moorage.explain(racks, ({ target }) => cells.has(target) && card(cells.get(target)));
};
