# From the project's root: docker build -f deploy/Dockerfile -t unjam .
FROM python:3.13-slim
COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[postgres,mysql]' \
    && useradd --uid 10001 unjam \
    && install -d -o unjam /var/lib/unjam /etc/unjam
USER 10001
# unjam reads unjam.toml from here, if you mount one.
WORKDIR /etc/unjam
ENV UNJAM_STATE=/var/lib/unjam/state.db
VOLUME /var/lib/unjam
EXPOSE 8377
ENTRYPOINT ["unjam"]
CMD ["scan"]
