# llama-server for {{ targets }}. The artifact brings ROCm and its C library with it.
FROM {{ base }}
COPY artifact /opt/llama
ENV PATH=/opt/llama/bin:$PATH HOME=/tmp LLAMA_ARG_HOST=0.0.0.0
USER 65534:65534
EXPOSE 8080
ENTRYPOINT ["/opt/llama/bin/llama-server"]
