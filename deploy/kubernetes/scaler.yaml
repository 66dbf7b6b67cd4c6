# The scaler counts messages, which needs the Manage right. So it has a secret of its own.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: sluice-scaler
spec:
  secretTargetRef:
    - {parameter: connection, name: sluice-scaler, key: connectionString}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: sluice
spec:
  scaleTargetRef: {name: sluice}
  minReplicaCount: 1
  maxReplicaCount: 10
  triggers:
    - type: azure-servicebus
      metadata:
        queueName: orders
        # Waiting messages for each replica.
        messageCount: "200"
      authenticationRef: {name: sluice-scaler}
