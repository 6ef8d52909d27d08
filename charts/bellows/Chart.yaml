apiVersion: v2
name: bellows
description: Runs QEMU virtual machines in pods, and resizes them while they run
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.34.0-0"
