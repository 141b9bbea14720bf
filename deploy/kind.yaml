# For `make e2e-kind`. The tests add simulated Ascend nodes, so one real node is enough.
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
name: npusched
nodes:
  - role: control-plane
    kubeadmConfigPatches:
      - |
        kind: ClusterConfiguration
        controllerManager:
          extraArgs:
            # At the default 20 requests a second, creating pods would dominate every test.
            kube-api-qps: "1000"
            kube-api-burst: "2000"
