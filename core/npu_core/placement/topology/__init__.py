"""Rules about which nodes a gang's ranks must share a network with."""
