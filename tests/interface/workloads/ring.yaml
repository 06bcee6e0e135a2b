rings: [{name: xring, work: 1s, exchange: 1MB, iterations: 10, data: 1MB}]
slowdowns: [{nodes: x1, at: 1s, speed: 50%}]
