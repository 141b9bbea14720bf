# Three teams share six nodes of eight NPUs. Each deserves a third, and may borrow what is idle.
graceOverTime: 60
queue:
  minRunSeconds: 5  # short, so that the example does not keep you waiting
queues:
  vision: {deserved: 16, namespaces: [vision]}
  speech: {deserved: 16, namespaces: [speech]}
  language: {deserved: 16, namespaces: [language]}
