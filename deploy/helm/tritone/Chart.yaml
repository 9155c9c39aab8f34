apiVersion: v2
name: tritone
description: Streaming text-to-speech replicas behind a balancer, with cached models and autoscaling
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
