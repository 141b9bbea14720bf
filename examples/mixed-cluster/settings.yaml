# Four teams share four A3 nodes, six of 910B and two of 310P.
graceOverTime: 60
queue:
  minRunSeconds: 5  # short, so that the example does not keep you waiting
queues:
  pretraining:
    namespaces: [pretraining]
    deserved: {a3-super-pod: 64}
    pools: [a3-super-pod]
  research:
    namespaces: [research]
    deserved: {910b-module-x8: 32}
    capability: {a3-super-pod: 16}
    perUser: 24
    defaultTimeLimit: 4h
    maxTimeLimit: 2d
  serving:
    namespaces: [serving]
    guarantee: {huawei.com/Ascend910: 16}  # kept on the kind that its service runs on
  notebooks:
    namespaces: [notebooks]
    pools: [310p-chip]
    perUser: 2
    idleTimeout: 1h
