// Bars and lines over labelled steps. The server has scaled the values and worded them.
moorage.drawers.charts = (part, charts) => {
  const token = (name) => moorage.token(part, name);

  const drawn = (kind, { tone, values }) => ({
    type: kind,
    silent: true,
    color: token(tone),
    barMaxWidth: 36,
    barGap: "12%",
    itemStyle: { borderRadius: [2, 2, 0, 0] },
    lineStyle: { width: 1.75 },
    // A value with no neighbour has no line, and needs a dot.
    symbol: "circle",
    showAllSymbol: true,
    symbolSize: (_, { dataIndex: at }) => ((values[at - 1] ?? values[at + 1] ?? null) === null ? 4 : 0),
    data: values,
  });

  // Every bar has its label, slanted if need be. A line has those that fit, and its first and last.
  function fitting(kind, labels, width) {
    if (kind === "line") {
      return { showMinLabel: true, showMaxLabel: true, alignMinLabel: "left", alignMaxLabel: "right", textMargin: [0, 10] };
    }
    const longest = Math.max(...labels.map((label) => label.length));
    return { interval: 0, hideOverlap: false, rotate: longest * 7 * labels.length > width - 60 ? 30 : 0 };
  }

  function option({ kind, labels, series, suffix, top }, width) {
    const { across, up, common } = moorage.axes(part);
    return {
      ...common,
      grid: { left: 44, right: 16, top: 12, bottom: 24 },
      xAxis: {
        ...across,
        type: "category",
        data: labels,
        boundaryGap: kind === "bar",
        axisLabel: { ...across.axisLabel, ...fitting(kind, labels, width) },
      },
      yAxis: {
        ...up,
        min: 0,
        max: top ?? undefined,
        interval: top ? top / 4 : undefined,
        axisLabel: { ...up.axisLabel, formatter: (value) => moorage.number(value) + (value ? suffix : "") },
      },
      series: series.map((each) => drawn(kind, each)),
    };
  }

  part.querySelectorAll(".plot").forEach((box, index) => {
    const { title, labels, series } = charts[index];
    moorage.chart(box, () => option(charts[index], box.clientWidth), (step) => {
      if (!(step in labels)) return null;
      return moorage.lines(`${title}: ${labels[step]}`, ...series.map(({ name, texts }) => `${name}: ${texts[step]}`));
    });
  });
};
