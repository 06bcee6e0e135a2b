// What all pictures share. Users' text reaches the page through `element` alone, as text.
const moorage = {
  // A drawer for each value of `data-draw`. It gets the element and the JSON inside it.
  drawers: {},

  mount(root) {
    for (const part of root.querySelectorAll("[data-draw]")) {
      const data = JSON.parse(part.querySelector(":scope > script").textContent);
      this.drawers[part.dataset.draw](part, data);
    }
    for (const bars of root.querySelectorAll(".scroller")) {
      this.explain(bars, ({ target }) => {
        const tip = target.closest("[data-tip]")?.dataset.tip;
        return tip && this.lines(...tip.split("\n"));
      });
    }
  },

  // Frees the charts in a part of the page that is about to be replaced.
  unmount(root) {
    for (const box of root.querySelectorAll(".chart, .plot")) box.dispatchEvent(new Event("unmount"));
  },

  element(tag, className, ...children) {
    const made = document.createElement(tag);
    if (className) made.className = className;
    for (const child of children) made.append(child);
    return made;
  },

  lines(heading, ...rest) {
    const lines = rest.map((line) => this.element("div", "muted", line));
    return this.element("div", "", this.element("b", "", heading), ...lines);
  },

  number(value) {
    return value.toLocaleString("en-US", { maximumFractionDigits: value < 10 ? 2 : value < 100 ? 1 : 0 });
  },

  token(part, name) {
    return getComputedStyle(part).getPropertyValue(`--${name}`).trim();
  },

  // The look that all charts share, in the colours of the moment.
  axes(part) {
    const axisLabel = { color: this.token(part, "muted"), fontSize: 12, hideOverlap: true };
    const rules = { lineStyle: { color: this.token(part, "rule") } };
    const none = { show: false };
    return {
      common: { animation: false, textStyle: { fontFamily: getComputedStyle(part).fontFamily } },
      across: { axisLine: rules, axisTick: none, splitLine: none, axisLabel },
      up: { splitNumber: 3, axisLine: none, axisTick: none, splitLine: rules, axisLabel },
    };
  },

  // Draws again when the size or the theme changes. `describe` gets the pointer's place on the x axis.
  chart(box, option, describe) {
    const chart = echarts.init(box);
    const draw = () => {
      chart.resize();
      chart.setOption(option());
    };
    const sizes = new ResizeObserver(draw);
    const theme = matchMedia("(prefers-color-scheme: dark)");
    sizes.observe(box);
    theme.addEventListener("change", draw);
    box.addEventListener("unmount", () => {
      sizes.disconnect();
      theme.removeEventListener("change", draw);
      chart.dispose();
    });
    this.explain(box, ({ clientX }) =>
      describe(chart.convertFromPixel({ xAxisIndex: 0 }, clientX - box.getBoundingClientRect().left)),
    );
  },

  // Shows what `describe` gives for the pointer's place. A finger's tooltip stays until a scroll.
  explain(area, describe) {
    const show = (event) => this.showTip(describe(event), event);
    area.addEventListener("pointermove", show);
    area.addEventListener("click", show);
    area.addEventListener("mouseleave", () => this.showTip(null));
  },

  showTip(content, pointer) {
    document.querySelector(".tip")?.remove();
    if (!content) return;
    const tip = document.body.appendChild(this.element("div", "tip", content));
    const { clientX: x, clientY: y } = pointer;
    const { offsetWidth: width, offsetHeight: height } = tip;
    const room = document.documentElement.clientWidth - width - 8;
    tip.style.left = `${Math.max(8, Math.min(x + 14, room))}px`;
    tip.style.top = `${y + height + 24 < innerHeight ? y + 16 : Math.max(8, y - height - 12)}px`;
  },
};

addEventListener("scroll", () => moorage.showTip(null), { passive: true });
