"""Tests on real kubelets, with Huawei's device plugin: `make test-real`."""
