apiVersion: v2
name: wattshed
description: GPU placement that knows the building's racks, PDUs and power caps
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
