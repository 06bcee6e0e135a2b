rings: [{name: xring, work: 1s, exchange: 1MB, iterations: 10}]
