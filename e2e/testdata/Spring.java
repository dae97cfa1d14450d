package shop;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.io.Serializable;
import java.lang.reflect.Method;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;

import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.amqp.AmqpRejectAndDontRequeueException;
import org.springframework.amqp.core.BindingBuilder;
import org.springframework.amqp.core.MessagePostProcessor;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.core.TopicExchange;
import org.springframework.amqp.rabbit.config.SimpleRabbitListenerContainerFactory;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.core.RabbitAdmin;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.MethodRabbitListenerEndpoint;
import org.springframework.amqp.support.converter.JacksonJsonMessageConverter;
import org.springframework.amqp.support.postprocessor.DeflaterPostProcessor;
import org.springframework.amqp.support.postprocessor.DelegatingDecompressingPostProcessor;
import org.springframework.amqp.support.postprocessor.GZipPostProcessor;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.core.ParameterizedTypeReference;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.config.MethodKafkaListenerEndpoint;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.CommonErrorHandler;
import org.springframework.kafka.listener.MessageListenerContainer;
import org.springframework.kafka.support.KafkaHeaders;
import org.springframework.kafka.support.KafkaNull;
import org.springframework.kafka.support.serializer.JacksonJsonDeserializer;
import org.springframework.kafka.support.serializer.JacksonJsonSerializer;
import org.springframework.messaging.Message;
import org.springframework.messaging.handler.annotation.support.DefaultMessageHandlerMethodFactory;
import org.springframework.messaging.support.MessageBuilder;
import tools.jackson.databind.json.JsonMapper;

/**
 * The Spring side of the tests. It answers each line of its input, a Command in JSON, with an Answer, and exits at
 * the end of its input. Spring keeps its defaults, except where a command or a comment says otherwise, and that a
 * listener's failure is reported to the test and not retried.
 */
public class Spring {
    public record Order(String id, String item, int cents) implements Serializable {}

    public record Refund(String order) {}

    public record Quote(int cents) {}

    /** spring_test.go describes the fields. */
    record Command(String op, String broker, String exchange, String topic, String key, String listener, String method,
            boolean json, String compression, String type, Object value, Map<String, Object> headers) {
        Object payload() throws ClassNotFoundException {
            return value == null ? null : JSON.convertValue(value, Class.forName(type));
        }
    }

    record Answer(Object result, String error) {}

    record Received(String type, Object value, Map<String, String> headers) {}

    /** The methods that an application would annotate with RabbitListener or KafkaListener. */
    public static class Listener {
        final List<Received> received = new CopyOnWriteArrayList<>();
        volatile Throwable failure;

        public void any(Message<?> message) {
            var headers = new HashMap<String, String>();
            message.getHeaders().forEach((name, value) ->
                    headers.put(name, value instanceof byte[] b ? new String(b, StandardCharsets.UTF_8) : String.valueOf(value)));
            Object payload = message.getPayload();
            received.add(new Received(payload.getClass().getName(), payload instanceof KafkaNull ? null : payload, headers));
        }

        public void order(Message<Order> message) {
            any(message);
        }

        public Quote quote(Order order) {
            return new Quote(2 * order.cents());
        }
    }

    static final JsonMapper JSON = new JsonMapper();
    static final DefaultMessageHandlerMethodFactory METHODS = new DefaultMessageHandlerMethodFactory();
    static final Map<String, Listener> LISTENERS = new HashMap<>();
    static final Map<String, CachingConnectionFactory> CONNECTIONS = new HashMap<>();

    public static void main(String[] args) throws Exception {
        // Spring looks for the classes that type headers name, and the source launcher keeps them in its own loader.
        Thread.currentThread().setContextClassLoader(Spring.class.getClassLoader());
        METHODS.afterPropertiesSet();
        var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        System.setOut(System.err);
        for (String line; (line = in.readLine()) != null; ) {
            Answer answer;
            try {
                answer = new Answer(run(JSON.readValue(line, Command.class)), null);
            } catch (Exception e) {
                e.printStackTrace();
                answer = new Answer(null, NestedExceptionUtils.getMostSpecificCause(e).toString());
            }
            out.println(JSON.writeValueAsString(answer));
        }
        Runtime.getRuntime().halt(0);
    }

    static Object run(Command c) throws Exception {
        switch (c.op()) {
            case "rabbit-declare" -> new RabbitAdmin(connections(c)).declareExchange(new TopicExchange(c.exchange()));
            case "rabbit-send" -> template(c).convertAndSend(c.exchange(), c.topic(), c.payload(), withHeaders(c));
            case "rabbit-call" -> {
                return c.json()
                        ? template(c).convertSendAndReceiveAsType(c.exchange(), c.topic(), c.payload(), new ParameterizedTypeReference<Quote>() {})
                        : template(c).convertSendAndReceive(c.exchange(), c.topic(), c.payload());
            }
            case "rabbit-listen" -> listenToRabbit(c);
            case "kafka-send" -> sendToKafka(c);
            case "kafka-listen" -> listenToKafka(c);
            case "received" -> {
                var listener = LISTENERS.get(c.listener());
                if (listener.failure != null) {
                    throw new IllegalStateException("the listener failed", listener.failure);
                }
                return listener.received;
            }
            default -> throw new IllegalArgumentException("no such command: " + c.op());
        }
        return null;
    }

    static Listener newListener(Command c) {
        var listener = new Listener();
        LISTENERS.put(c.listener(), listener);
        return listener;
    }

    static Method method(Command c) {
        return Arrays.stream(Listener.class.getMethods()).filter(m -> m.getName().equals(c.method())).findAny().orElseThrow();
    }

    static CachingConnectionFactory connections(Command c) {
        return CONNECTIONS.computeIfAbsent(c.broker(), url -> {
            var uri = URI.create(url);
            var login = uri.getUserInfo().split(":", 2);
            var factory = new CachingConnectionFactory(uri.getHost(), uri.getPort());
            factory.setUsername(login[0]);
            factory.setPassword(login[1]);
            return factory;
        });
    }

    static RabbitTemplate template(Command c) {
        var template = new RabbitTemplate(connections(c));
        template.setReplyTimeout(Duration.ofMinutes(1).toMillis()); // a busy machine can take more than the default
        if (c.json()) {
            template.setMessageConverter(new JacksonJsonMessageConverter());
        }
        switch (c.compression()) {
            case "gzip" -> template.setBeforePublishPostProcessors(new GZipPostProcessor());
            case "deflate" -> template.setBeforePublishPostProcessors(new DeflaterPostProcessor());
            default -> {}
        }
        return template;
    }

    static MessagePostProcessor withHeaders(Command c) {
        return message -> {
            c.headers().forEach(message.getMessageProperties()::setHeader);
            return message;
        };
    }

    static void listenToRabbit(Command c) {
        var admin = new RabbitAdmin(connections(c));
        var queue = new Queue(c.listener());
        admin.declareQueue(queue);
        admin.declareBinding(BindingBuilder.bind(queue).to(new TopicExchange(c.exchange())).with(c.topic()));

        var listener = newListener(c);
        var endpoint = new MethodRabbitListenerEndpoint();
        endpoint.setBean(listener);
        endpoint.setMethod(method(c));
        endpoint.setMessageHandlerMethodFactory(METHODS);
        endpoint.setQueues(queue);
        var factory = new SimpleRabbitListenerContainerFactory();
        factory.setConnectionFactory(connections(c));
        factory.setErrorHandler(e -> {
            listener.failure = e;
            throw new AmqpRejectAndDontRequeueException(e);
        });
        if (c.json()) {
            factory.setMessageConverter(new JacksonJsonMessageConverter());
        }
        if (!c.compression().isEmpty()) {
            factory.setAfterReceivePostProcessors(new DelegatingDecompressingPostProcessor());
        }
        factory.createListenerContainer(endpoint).start();
    }

    static void sendToKafka(Command c) throws Exception {
        var producers = new DefaultKafkaProducerFactory<String, Object>(Map.of(
                "bootstrap.servers", c.broker(),
                "key.serializer", StringSerializer.class,
                "value.serializer", c.json() ? JacksonJsonSerializer.class : StringSerializer.class));
        try {
            var template = new KafkaTemplate<>(producers);
            if (c.headers().isEmpty()) {
                template.send(c.topic(), c.key(), c.payload()).get();
            } else { // only a Message passes through the header mapper
                template.send(MessageBuilder.withPayload(c.payload()).copyHeaders(c.headers())
                        .setHeader(KafkaHeaders.TOPIC, c.topic()).setHeader(KafkaHeaders.KEY, c.key()).build()).get();
            }
        } finally {
            producers.destroy();
        }
    }

    static void listenToKafka(Command c) {
        var settings = new HashMap<String, Object>(Map.of(
                "bootstrap.servers", c.broker(),
                "auto.offset.reset", "earliest", // or an event could pass before the consumer has found the end
                "key.deserializer", StringDeserializer.class,
                "value.deserializer", c.json() ? JacksonJsonDeserializer.class : StringDeserializer.class,
                JacksonJsonDeserializer.TRUSTED_PACKAGES, "shop"));
        if (!c.type().isEmpty()) {
            settings.put(JacksonJsonDeserializer.VALUE_DEFAULT_TYPE, c.type());
        }
        var listener = newListener(c);
        var endpoint = new MethodKafkaListenerEndpoint<String, Object>();
        endpoint.setBean(listener);
        endpoint.setMethod(method(c));
        endpoint.setMessageHandlerMethodFactory(METHODS);
        endpoint.setTopics(c.topic());
        endpoint.setGroupId(c.listener());
        var factory = new ConcurrentKafkaListenerContainerFactory<String, Object>();
        factory.setConsumerFactory(new DefaultKafkaConsumerFactory<>(settings));
        factory.setCommonErrorHandler(new CommonErrorHandler() {
            @Override
            public void handleOtherException(Exception e, Consumer<?, ?> consumer, MessageListenerContainer container, boolean batch) {
                listener.failure = e;
                container.stop(() -> {});
            }

            @Override
            public boolean handleOne(Exception e, ConsumerRecord<?, ?> record, Consumer<?, ?> consumer, MessageListenerContainer container) {
                handleOtherException(e, consumer, container, false);
                return true;
            }
        });
        factory.createListenerContainer(endpoint).start();
    }
}
