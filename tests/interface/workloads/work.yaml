jobs:
  - {name: xjob, runtime: 3s, command: "false"}
workflows:
  - name: xflow
    tasks:
      - {name: xfirst, runtime: 1s, command: "true"}
      - {name: xsecond, runtime: 1s, command: "true", after: {xfirst: 1MB}}
