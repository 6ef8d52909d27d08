apiVersion: apps/v1
kind: Deployment
metadata:
  name: bellows-controller
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "bellows.labels" (list . "controller") | nindent 4 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  # All new replicas sync their caches before an old one terminates, so a new one acquires the Lease immediately.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 100%}
  selector:
    matchLabels:
      {{- include "bellows.selector" (list . "controller") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "bellows.labels" (list . "controller") | nindent 8 }}
    spec:
      {{- include "bellows.controlPlanePod" . | nindent 6 }}
      {{- include "bellows.spread" (list . "controller") | nindent 6 }}
      serviceAccountName: bellows-controller
      priorityClassName: {{ .Values.controlPlane.priorityClassName | quote }}
      containers:
        - name: controller
          {{- include "bellows.controlPlaneContainer" . | nindent 10 }}
          command:
            - /bellows-controller
            - run
            - --runner-image={{ include "bellows.image" (list . .Values.runner.image) }}
            - --runner-pull-policy={{ .Values.runner.image.pullPolicy }}
            {{- range .Values.runner.imagePullSecrets }}
            - --runner-pull-secret={{ .name }}
            {{- end }}
            {{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
            - --platform-selinux-levels
            {{- end }}
            - --log-level={{ .Values.logLevel }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- include "bellows.certificateEnv" . | nindent 12 }}
          ports:
            - {name: metrics, containerPort: 8080}
          readinessProbe:
            httpGet: {port: metrics, path: /readyz}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {port: metrics, path: /healthz}
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.controller.resources | nindent 12 }}
