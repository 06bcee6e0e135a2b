// Step charts on one time axis, which starts where the timeline's tracks do.
moorage.drawers.usage = (part, { span, step, ticks, edges, periods, charts }) => {
  const token = (name) => moorage.token(part, name);
  const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

  const area = ({ tone, values }) => ({
    type: "line",
    step: "end",
    stack: "all",
    stackStrategy: "all",
    symbol: "none",
    silent: true,
    color: token(tone),
    lineStyle: { width: 1.25 },
    areaStyle: { opacity: 0.3 },
    data: edges.map((edge, period) => [edge, values[Math.min(period, values.length - 1)]]),
  });

  const limit = (capacity) => ({
    type: "line",
    symbol: "none",
    silent: true,
    lineStyle: { width: 1, color: token("muted") },
    data: [[0, capacity], [span, capacity]],
  });

  function tickLabel(time) {
    const tick = time / step;
    return Math.abs(tick - Math.round(tick)) < 1e-6 ? ticks[Math.round(tick)] : "";
  }

  function option({ series, capacity }) {
    const { across, up, common } = moorage.axes(part);
    return {
      ...common,
      grid: { left: parseFloat(token("gutter")), right: 16, top: 12, bottom: 24, outerBoundsMode: "none" },
      xAxis: { ...across, min: 0, max: span, interval: step, axisLabel: { ...across.axisLabel, formatter: tickLabel } },
      yAxis: {
        ...up,
        minInterval: capacity ? 0 : 1,
        axisLabel: { ...up.axisLabel, formatter: (value) => compact.format(value) },
      },
      series: [...series.map(area), ...(capacity ? [limit(capacity)] : [])],
    };
  }

  part.querySelectorAll(".chart").forEach((box, index) => {
    moorage.chart(box, () => option(charts[index]), (time) => {
      const period = edges.findLastIndex((edge) => edge <= time);
      if (!(period in periods)) return null;
      const amounts = charts[index].series.map(({ name, values }) => `${name}: ${moorage.number(values[period])}`);
      return moorage.lines(charts[index].title, ...amounts, periods[period]);
    });
  });
};
